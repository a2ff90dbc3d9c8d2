//! Anthropic's prompt cache.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::{Value, json};

const FIVE_MINUTES: Duration = Duration::from_secs(300);
const HOUR: Duration = Duration::from_secs(3600);
/// The blocks that a breakpoint looks at, its own among them.
const LOOK_BACK: usize = 20;
const MAX_BREAKPOINTS: usize = 4;
/// The shortest prefix that is cached, by the start of the model's name. For any other it is 1,024.
const MIN_TOKENS: [(&str, u64); 10] = [
    ("claude-opus-5", 512),
    ("claude-fable-5", 512),
    ("claude-mythos-5", 512),
    ("claude-sonnet-5-5", 512),
    ("claude-haiku-5-5", 512),
    ("claude-opus-4-7", 2048),
    ("claude-3-5-haiku", 2048),
    ("claude-opus-4-6", 4096),
    ("claude-opus-4-5", 4096),
    ("claude-haiku-4-5", 4096),
];

/// A prompt's blocks, each as the end of a prefix.
#[derive(Debug, Default)]
pub struct Prefixes {
    all: Vec<Prefix>,
    hasher: DefaultHasher,
    /// Why the marks are invalid.
    pub flaw: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
struct Prefix {
    hash: u64,
    tokens: u64,
    is_cacheable: bool,
    /// The life that the block's `cache_control` asks for.
    ttl: Option<Duration>,
}

/// When each stored prefix expires, and for how long a hit renews it.
#[derive(Debug, Default)]
pub(super) struct PromptCache(HashMap<u64, (Duration, Duration)>);

impl Prefixes {
    /// Prompts are cached apart for each `owner`.
    pub fn of(owner: impl Hash) -> Self {
        let mut prefixes = Self::default();
        owner.hash(&mut prefixes.hasher);
        prefixes
    }

    /// `tokens` counts this block and all before it.
    pub fn add(&mut self, role: &Value, block: &Value, tokens: u64) {
        let mut block =
            if block.is_string() { json!({ "type": "text", "text": block }) } else { block.clone() };
        let mark = block.as_object_mut().and_then(|fields| fields.remove("cache_control"));
        (role, &block).hash(&mut self.hasher);
        let is_cacheable = !matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking"))
            && block["text"] != ""
            && block["defer_loading"] != true;
        let ttl = mark.as_ref().and_then(ttl);
        if ttl.is_some() && !is_cacheable {
            self.flaw = Some("cache_control cannot be set for thinking, empty text or a deferred tool");
        }
        self.all.push(Prefix { hash: self.hasher.finish(), tokens, is_cacheable, ttl });
    }

    /// Takes the top-level `cache_control`, and drops the marks that are too early for the model.
    pub fn finish(&mut self, automatic: &Value, model: &str) {
        let automatic = ttl(automatic);
        if self.all.iter().map(|prefix| prefix.ttl).chain([automatic]).flatten().count() > MAX_BREAKPOINTS {
            self.flaw = Some("A maximum of 4 blocks with cache_control may be provided.");
        }
        if let Some((ttl, last)) = automatic.zip(self.all.iter_mut().rfind(|prefix| prefix.is_cacheable))
            && *last.ttl.get_or_insert(ttl) != ttl
        {
            self.flaw = Some("The top-level cache_control has another ttl than the last block's.");
        }
        if !self.all.iter().rev().filter_map(|prefix| prefix.ttl).is_sorted() {
            self.flaw = Some("A ttl='1h' cache_control block must not come after a ttl='5m' one.");
        }
        let least = MIN_TOKENS.iter().find(|(name, _)| model.starts_with(name)).map_or(1024, |row| row.1);
        self.all.retain(|prefix| prefix.tokens >= least);
    }
}

impl PromptCache {
    /// The tokens that this prompt reads from the cache, and those that it will write.
    pub fn look_up(&mut self, now: Duration, prefixes: &Prefixes) -> (u64, u64) {
        let all = &prefixes.all;
        let Some(last) = all.iter().rfind(|prefix| prefix.ttl.is_some()) else { return (0, 0) };
        let is_looked_at =
            |&index: &usize| all[index..].iter().take(LOOK_BACK).any(|later| later.ttl.is_some());
        let hit = (0..all.len()).rev().filter(is_looked_at).find_map(|index| {
            let (expires, ttl) = self.0.get_mut(&all[index].hash).filter(|(expires, _)| *expires > now)?;
            *expires = now + *ttl;
            Some(all[index].tokens)
        });
        let read = hit.unwrap_or(0);
        (read, last.tokens - read)
    }

    /// An entry exists only once the answer has begun.
    pub fn store(&mut self, now: Duration, prefixes: &Prefixes) {
        for (hash, ttl) in prefixes.all.iter().filter_map(|prefix| Some((prefix.hash, prefix.ttl?))) {
            if self.0.len() == self.0.capacity() {
                self.0.retain(|_, (expires, _)| *expires > now);
            }
            let entry = self.0.entry(hash).or_default();
            *entry = (*entry).max((now + ttl, ttl));
        }
    }
}

fn ttl(mark: &Value) -> Option<Duration> {
    mark.is_object().then(|| if mark["ttl"] == "1h" { HOUR } else { FIVE_MINUTES })
}
