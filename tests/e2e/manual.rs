//! The manual's pages, and the links between them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fencepost_lab::paths;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    path: PathBuf,
    anchors: BTreeSet<String>,
    links: Vec<String>,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// The page and the line.
    pub place: String,
    pub language: String,
    pub text: String,
}

pub fn pages() -> Result<Vec<Page>> {
    let docs = fs::read_dir(paths::repository().join("docs"))?.map(|entry| Ok(entry?.path()));
    let files = docs.chain([Ok(paths::repository().join("README.md"))]).collect::<Result<Vec<_>>>()?;
    files.iter().filter(|file| is_markdown(file)).map(|file| Page::read(file)).collect()
}

fn is_markdown(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "md")
}

impl Page {
    fn read(path: &Path) -> Result<Self> {
        let markdown = fs::read_to_string(path)?;
        let mut page = Self { path: path.canonicalize()?, ..Self::default() };
        let (mut text, mut language) = (String::new(), String::new());
        for (event, range) in Parser::new_ext(&markdown, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    (text, language) = (String::new(), name.into_string());
                }
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(_)) => {
                    (text, language) = Default::default()
                }
                Event::Text(more) | Event::Code(more) => text += &more,
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::End(TagEnd::CodeBlock) => {
                    let place =
                        format!("{}:{}", path.display(), markdown[..range.start].matches('\n').count() + 1);
                    page.blocks.push(Block { place, language: language.clone(), text: text.clone() });
                }
                _ => {}
            }
        }
        Ok(page)
    }

    /// As GitHub makes them.
    fn add_anchor(&mut self, heading: &str) {
        let dashed = heading.to_lowercase().replace(' ', "-");
        let stem = dashed.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        let (mut anchor, mut repeats) = (stem.clone(), 0);
        while !self.anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{stem}-{repeats}");
        }
    }

    fn follow(&self, link: &str, pages: &[Self]) -> Result<PathBuf> {
        let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
        let target = if file.is_empty() { self.path.clone() } else { self.path.with_file_name(file) };
        let target = target.canonicalize().context("there is no such file")?;
        if let Some(anchor) = anchor {
            let page = pages.iter().find(|page| page.path == target).context("that is no page")?;
            ensure!(page.anchors.contains(anchor), "there is no such heading");
        }
        Ok(target)
    }
}

#[test]
fn every_link_leads_somewhere_and_the_index_leads_to_every_page() -> Result<()> {
    let (pages, mut wrong, mut indexed) = (pages()?, Vec::new(), Vec::new());
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            match page.follow(link, &pages) {
                Ok(target) if page.path.ends_with("docs/README.md") => indexed.push(target),
                Ok(_) => {}
                Err(error) => wrong.push(format!("{}: {link}: {error}", page.path.display())),
            }
        }
    }
    let unlisted =
        pages.iter().filter(|page| !page.path.ends_with("README.md") && !indexed.contains(&page.path));
    wrong.extend(unlisted.map(|page| format!("docs/README.md does not list {}", page.path.display())));
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}
