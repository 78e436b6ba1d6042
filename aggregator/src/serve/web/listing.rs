//! Searching a list, and cutting it into pages.

use form_urlencoded::Serializer;

const PAGE_SIZE: usize = 50;
/// Room for the longest name of a node.
const MAX_SEARCH_CHARS: usize = 256;
const MAX_WORDS: usize = 8;

#[derive(Default)]
pub struct Query {
    pub search: String,
    /// Empty for the nodes that have none.
    pub zone: Option<String>,
    words: Vec<String>,
    page: usize,
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// The positions of the first and the last item, from 1.
    pub first: usize,
    pub last: usize,
    pub total: usize,
    /// The query strings of the pages on either side.
    pub previous: Option<String>,
    pub next: Option<String>,
}

impl Query {
    pub fn parse(query: &str) -> Result<Self, &'static str> {
        let mut parsed = Self::default();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "q" => parsed.search = value.trim().to_owned(),
                "zone" => parsed.zone = Some(value.into_owned()),
                "page" => parsed.page = value.parse().map_err(|_| "page must be a whole number")?,
                _ => {}
            }
        }
        parsed.words = parsed.search.split_whitespace().map(str::to_lowercase).collect();
        if parsed.search.chars().count() > MAX_SEARCH_CHARS || parsed.words.len() > MAX_WORDS {
            return Err("a search has at most 8 words and 256 characters");
        }
        Ok(parsed)
    }

    /// Whether every word of the search is somewhere in the text, which is made only if there is a search.
    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        self.words.is_empty() || {
            let text = text().to_lowercase();
            self.words.iter().all(|word| text.contains(word))
        }
    }

    /// A list may shrink while it is watched, so a page past its end is its last.
    pub fn page_of<T, U>(&self, found: impl Iterator<Item = T>, show: impl Fn(T) -> U) -> Listing<U> {
        let found: Vec<_> = found.collect();
        let total = found.len();
        let pages = total.div_ceil(PAGE_SIZE).max(1);
        let page = self.page.clamp(1, pages);
        let skipped = (page - 1) * PAGE_SIZE;
        Listing {
            items: found.into_iter().skip(skipped).take(PAGE_SIZE).map(show).collect(),
            first: skipped + 1,
            last: total.min(skipped + PAGE_SIZE),
            total,
            previous: (page > 1).then(|| self.at(page - 1)),
            next: (page < pages).then(|| self.at(page + 1)),
        }
    }

    fn at(&self, page: usize) -> String {
        let mut query = Serializer::new(String::new());
        query.extend_pairs((!self.search.is_empty()).then_some(("q", &self.search)));
        query.extend_pairs(self.zone.as_ref().map(|zone| ("zone", zone)));
        query.append_pair("page", &page.to_string()).finish()
    }
}
