//! The pool hooks of one phase, ready to be run on a pool with any number of replicas.

use crate::{
    engine::{
        chain::{
            Chain,
            pass::{Change, Pass},
        },
        refusal::Refusal,
        report::Report,
    },
    framework::{Call, Phase, Sizing},
    objects::Pool,
};

pub(crate) struct PoolHooks<'a> {
    chain: &'a Chain,
    phase: Phase,
    old: Option<&'a Pool>,
    sizing: Option<&'a Sizing>,
    only_limits: bool,
}

impl<'a> PoolHooks<'a> {
    pub fn mutating(chain: &'a Chain, old: Option<&'a Pool>) -> Self {
        Self { chain, phase: Phase::Mutate, old, sizing: None, only_limits: false }
    }

    /// A routine update has no `sizing`, since its pods are not built.
    pub fn validating(chain: &'a Chain, old: Option<&'a Pool>, sizing: Option<&'a Sizing>) -> Self {
        Self { chain, phase: Phase::Validate, old, sizing, only_limits: false }
    }

    /// Those of the hard limits alone.
    pub fn limiting(chain: &'a Chain, old: Option<&'a Pool>, sizing: &'a Sizing) -> Self {
        Self { only_limits: true, ..Self::validating(chain, old, Some(sizing)) }
    }

    pub async fn run(&self, call: &Call, pool: &mut Pool, report: &mut Report) -> Result<(), Refusal> {
        let pass = Pass {
            sizing: self.sizing,
            only_limits: self.only_limits || call.only_limits,
            ..Pass::new(call, self.phase, self.change_to(pool))
        };
        self.chain.run(&pass, pool, report).await
    }

    /// Only `/validate` tells growth apart. There, the old faults of a pool that grows are not excused.
    fn change_to(&self, pool: &Pool) -> Change<'a, Pool> {
        let Some(old) = self.old else { return Change::Create };
        match self.phase {
            Phase::Mutate if self.chain.workloads.of(pool).is_routine(pool, old) => Change::Routine(old),
            Phase::Validate if self.sizing.is_none() => Change::Routine(old),
            Phase::Validate if pool.replicas() > old.replicas() => Change::Growth(old),
            Phase::Mutate | Phase::Validate => Change::Update(old),
        }
    }
}
