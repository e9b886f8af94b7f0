//! Fleets whose workers act one at a time, each on a view of the table that may be a round old.

use super::{Class, Shard, assign};

struct Fleet {
    workers: usize,
    shards: Vec<Shard>,
    random: fastrand::Rng,
}

impl Fleet {
    fn new(workers: usize, open: usize, seed: u64) -> Self {
        let mut fleet =
            Self { workers, shards: Vec::new(), random: fastrand::Rng::with_seed(seed) };
        fleet.add(open);
        fleet.settle();
        fleet
    }

    fn add(&mut self, open: usize) {
        let free = Shard { class: Class::Open, owner: None, pinned_to: None };
        self.shards.extend(std::iter::repeat_n(free, open));
    }

    /// The last worker dies.
    fn lose_one(&mut self) {
        self.workers -= 1;
        for shard in &mut self.shards {
            shard.owner.take_if(|owner| *owner == self.workers);
            shard.pinned_to.take_if(|worker| *worker == self.workers);
        }
    }

    /// Runs rounds until nothing changes. Gives how many it took, and how many shards were given up.
    fn settle(&mut self) -> (usize, usize) {
        let mut given_up = 0;
        for round in 0..100 {
            let mut plan = assign(self.workers, &self.shards);
            if self.shards.iter().zip(&plan).all(|(shard, it)| shard.owner == Some(*it)) {
                return (round, given_up);
            }
            let mut order: Vec<_> = (0..self.workers).collect();
            self.random.shuffle(&mut order);
            for worker in order {
                if self.random.usize(..self.workers) < 8 {
                    plan = assign(self.workers, &self.shards);
                }
                for (shard, &planned) in self.shards.iter_mut().zip(&plan) {
                    if shard.owner == Some(worker) && planned != worker {
                        (shard.owner, given_up) = (None, given_up + 1);
                    } else if shard.owner.is_none() && planned == worker {
                        shard.owner = Some(worker);
                    }
                }
            }
        }
        panic!("it never settles");
    }

    /// The least and the most that any worker has.
    fn spread(&self, class: Class) -> (usize, usize) {
        let mut counts = vec![0; self.workers];
        let shards = self.shards.iter().filter(|shard| shard.class == class);
        shards.for_each(|shard| counts[shard.owner.unwrap()] += 1);
        (*counts.iter().min().unwrap(), *counts.iter().max().unwrap())
    }

    #[track_caller]
    fn assert_even(&self) {
        for (least, most) in [self.spread(Class::Open), self.spread(Class::Closed)] {
            assert!(most - least <= 1, "{least} to {most}");
        }
    }
}

#[test]
fn closed_shards_take_no_worker_s_place_among_the_open_ones() {
    let mut fleet = Fleet::new(8, 8, 0);
    fleet.add(8);
    fleet.shards.iter_mut().for_each(|shard| shard.class = Class::Closed);
    fleet.add(12);
    assert_eq!(fleet.settle().1, 0);
    assert_eq!((fleet.spread(Class::Open), fleet.spread(Class::Closed)), ((1, 2), (2, 2)));
    fleet.shards.retain(|shard| shard.class == Class::Open);
    assert_eq!(fleet.settle(), (0, 0));
}

#[test]
fn ten_thousand_shards_on_two_hundred_workers_settle_soon_with_few_moves() {
    let mut fleet = Fleet::new(200, 10_000, 1);
    assert_eq!((fleet.spread(Class::Open), fleet.settle()), ((50, 50), (0, 0)));
    // A round is a second, and a change must have settled within thirty.
    let mut check = |change: &dyn Fn(&mut Fleet), most_moves: usize| {
        change(&mut fleet);
        let (rounds, moves) = fleet.settle();
        assert!(rounds <= 15 && moves <= most_moves, "{rounds} rounds, {moves} moves");
        fleet.assert_even();
    };
    check(&|fleet| fleet.workers += 1, 49);
    check(&Fleet::lose_one, 0);
    check(&|fleet| (0..50).for_each(|_| fleet.lose_one()), 0);
    check(&|fleet| fleet.workers += 50, 2500);
    let double = |fleet: &mut Fleet| {
        fleet.shards.iter_mut().for_each(|shard| shard.class = Class::Closed);
        fleet.add(20_000);
    };
    check(&double, 0);
}

#[test]
fn any_history_settles_evenly_and_then_moves_nothing() {
    for seed in 0..300 {
        let mut fleet = Fleet::new(1 + seed as usize % 9, seed as usize % 40, seed);
        for _ in 0..20 {
            let any = fleet.random.usize(..fleet.shards.len().max(1));
            match fleet.random.u8(..4) {
                0 => fleet.workers += 1,
                1 if fleet.workers > 1 => fleet.lose_one(),
                2 => {
                    fleet.shards.get_mut(any).into_iter().for_each(|it| it.class = Class::Closed);
                    fleet.add(2);
                }
                _ => fleet.shards.retain(|it| it.class == Class::Open || fleet.random.bool()),
            }
            assert!(fleet.settle().0 <= 15, "seed {seed}");
            fleet.assert_even();
        }
    }
}

#[test]
fn a_pinned_shard_goes_to_its_worker_and_the_rest_make_up_for_it() {
    let mut fleet = Fleet::new(3, 9, 2);
    fleet.shards[..5].iter_mut().for_each(|shard| shard.pinned_to = Some(1));
    fleet.settle();
    assert!(fleet.shards[..5].iter().all(|shard| shard.owner == Some(1)));
    assert_eq!(fleet.spread(Class::Open), (2, 5));
}
