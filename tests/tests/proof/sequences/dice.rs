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

    /// Picks from a list that grows and shrinks with the product, such as the tools, in which each name has a weight.
    /// Adding or removing a name changes only the draws that fall on it, so all other sequences stay as they were.
    pub(super) fn pick_by_name<T>(
        &mut self,
        choices: impl IntoIterator<Item = (T, impl AsRef<str>, u64)>,
    ) -> Option<T> {
        let roll = self.below(1 << 16) as u64;
        let best_ticket = |name: &str, weight: u64| {
            let of_name =
                name.bytes().fold(roll, |sum, byte| sum.wrapping_mul(257).wrapping_add(byte.into()));
            (0..weight).map(|ticket| scrambled(scrambled(of_name) ^ ticket)).max()
        };
        let ranked =
            choices.into_iter().map(|(choice, name, weight)| (best_ticket(name.as_ref(), weight), choice));
        ranked.max_by_key(|(ticket, _)| *ticket).map(|(_, choice)| choice)
    }

    /// The default value when there is nothing to pick.
    pub(super) fn pick<T: Default>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        let choices: Vec<T> = choices.into_iter().collect();
        let index = self.below(choices.len());
        choices.into_iter().nth(index).unwrap_or_default()
    }
}

/// The last step of SplitMix64.
fn scrambled(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

#[test]
fn a_new_name_changes_only_the_draws_that_fall_on_it() {
    let draw = |roll, names: &[&'static str]| {
        Dice(vec![roll]).pick_by_name(names.iter().map(|name| (*name, name, 1)))
    };
    let mut taken = 0;
    for roll in 0..400 {
        let (old, new) =
            (draw(roll, &["start", "stop", "clone"]), draw(roll, &["start", "new", "stop", "clone"]));
        assert!(new == old || new == Some("new"));
        taken += usize::from(new != old);
    }
    assert!((70..130).contains(&taken), "{taken}");
}
