//! Millions of states are made of a few thousand values of `core`'s types. Each value is kept once, and each
//! call on it is made once.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use ahash::RandomState;
use fencepost_core::aging::{Age, Aging};

const HASHER: RandomState = RandomState::with_seeds(1, 2, 3, 4);

type Results = HashMap<u64, Box<dyn Any>, RandomState>;

thread_local! {
    static RESULTS: RefCell<Results> = const { RefCell::new(HashMap::with_hasher(HASHER)) };
}

/// `work` cannot capture, so all that its result depends on is in `input`.
pub fn memoize<I: Hash, R: Clone + 'static>(input: I, work: fn(I) -> R) -> R {
    let key = HASHER.hash_one((work as usize, &input));
    let known = RESULTS.with_borrow(|results| results.get(&key)?.downcast_ref().cloned());
    known.unwrap_or_else(|| {
        let result = work(input);
        RESULTS.with_borrow_mut(|results| results.insert(key, Box::new(result.clone())));
        result
    })
}

#[derive(Clone, Debug)]
pub struct Shared<T: 'static> {
    hash: u64,
    value: &'static T,
}

impl<T: Age + Clone + Hash> Shared<T> {
    pub fn new(value: T) -> Self {
        memoize(value, |value| Self { hash: HASHER.hash_one(&value), value: Box::leak(Box::new(value)) })
    }

    /// Ages the value afterwards. Even by no time at all, that forgets what cannot matter.
    pub fn edit<I: Hash, R: Clone + 'static>(
        &mut self,
        aging: Aging,
        input: I,
        change: fn(&mut T, I) -> R,
    ) -> R {
        let outcome;
        (*self, outcome) = memoize((self.clone(), aging, input, change), |(before, aging, input, change)| {
            let mut value = before.value.clone();
            let outcome = change(&mut value, input);
            value.age(&aging);
            (Self::new(value), outcome)
        });
        outcome
    }

    pub fn age(&mut self, aging: Aging) {
        self.edit(aging, (), |_, ()| {});
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
