//! Choices drawn ahead by proptest and spent against the live cluster.

use proptest::{collection::vec, prelude::*};

/// Once spent, it gives the first choice every time.
#[derive(Clone, Debug)]
pub(super) struct Dice(Vec<u16>);

pub(super) fn dice(rolls: usize) -> impl Strategy<Value = Dice> {
    vec(any::<u16>(), rolls).prop_map(Dice).no_shrink()
}

impl Dice {
    pub(super) fn below(&mut self, bound: usize) -> usize {
        usize::from(self.0.pop().unwrap_or(0)) % bound.max(1)
    }

    pub(super) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    /// The default value when there is nothing to pick.
    pub(super) fn pick<T: Default>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        let choices: Vec<T> = choices.into_iter().collect();
        let index = self.below(choices.len());
        choices.into_iter().nth(index).unwrap_or_default()
    }
}
