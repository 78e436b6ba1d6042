//! Filtering and searching a list, and cutting it into pages.

use std::collections::BTreeMap;

use form_urlencoded::Serializer;

const PAGE_SIZE: usize = 50;
/// Room for the longest name of a node.
const MAX_CHARS: usize = 256;
const MAX_WORDS: usize = 8;

/// The paths that take filters, and the keys of those.
const FILTERS: [(&str, &[&str]); 3] = [
    ("/nodes", &["zone", "verdict", "policy", "mode", "fenceable", "paused"]),
    ("/incidents", &["node", "phase", "reason", "open"]),
    ("/silences", &["last"]),
];

#[derive(Default)]
pub struct Query {
    pub search: String,
    /// Each must match exactly.
    pub filters: BTreeMap<&'static str, String>,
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

/// The words of a search, each with whether it must match a whole field.
pub struct Search<'a>(Vec<(&'a str, bool)>);

impl Query {
    pub fn parse(path: &str, query: &str) -> Result<Self, &'static str> {
        let keys = FILTERS.iter().find(|(list, _)| *list == path).map_or(&[][..], |(_, keys)| keys);
        let mut parsed = Self::default();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "q" => parsed.search = value.trim().to_owned(),
                "page" => parsed.page = value.parse().map_err(|_| "The page must be a whole number")?,
                key => {
                    parsed.filters.extend(keys.iter().find(|it| **it == key).map(|key| (*key, value.into())))
                }
            }
        }
        parsed.words = parsed.search.split_whitespace().map(str::to_lowercase).collect();
        let is_long = |text: &String| text.chars().count() > MAX_CHARS;
        if is_long(&parsed.search) || parsed.filters.values().any(is_long) || parsed.words.len() > MAX_WORDS {
            return Err("A search has at most 8 words, and a search or a filter at most 256 characters");
        }
        Ok(parsed)
    }

    /// Whether an item with these values passes the filters.
    pub fn admits(&self, values: &[(&str, &str)]) -> bool {
        values
            .iter()
            .all(|(key, value)| self.filters.get(key).is_none_or(|it| it.eq_ignore_ascii_case(value)))
    }

    /// A word that is a whole name finds only that: `n1` does not find `n10`, nor `Down` `AgentDown`.
    pub fn search(&self, is_name: impl Fn(&str) -> bool) -> Search<'_> {
        Search(self.words.iter().map(|word| (word.as_str(), is_name(word))).collect())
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
            previous: (page > 1).then(|| self.with("page", &(page - 1).to_string())),
            next: (page < pages).then(|| self.with("page", &(page + 1).to_string())),
        }
    }

    /// The query string of the first page, with this key changed.
    pub fn with(&self, key: &str, value: &str) -> String {
        Serializer::new(self.without(key)).append_pair(key, value).finish()
    }

    pub fn without(&self, key: &str) -> String {
        let search = (!self.search.is_empty()).then_some((&"q", &self.search));
        let pairs = search.into_iter().chain(&self.filters).filter(|(it, _)| **it != key);
        Serializer::new(String::new()).extend_pairs(pairs).finish()
    }
}

impl Search<'_> {
    pub fn finds(&self, fields: &[&str]) -> bool {
        self.0.iter().all(|(word, is_whole)| {
            let matches = |field: &&str| match is_whole {
                true => field.eq_ignore_ascii_case(word),
                false => field.to_lowercase().contains(word),
            };
            fields.iter().any(matches)
        })
    }
}
