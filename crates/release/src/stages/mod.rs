//! One function for each stage. The order of a release is defined here and nowhere else.

mod adopt;
mod analyse;
mod delete;
mod in_place;
mod promote;
mod rest;
mod revert;
mod withdraw;

use serin_api::TrafficMode;

pub(crate) use self::analyse::{is_last_step, split_at};
use crate::{
    Stage,
    builder::{DecisionBuilder, Next},
};

pub(crate) fn step(builder: &mut DecisionBuilder, stage: Stage) -> Next {
    let in_place = builder.traffic_mode() == TrafficMode::StatefulSet;
    match stage {
        Stage::Terminating => delete::terminating(builder),
        Stage::HandingBack { size } => delete::handing_back(builder, size),
        stage if builder.observation.deleting => delete::begin(builder, &stage),
        Stage::Unseen => adopt::unseen(builder),
        stage if in_place && in_place::has_new_current_revision(builder) => {
            in_place::accept_current_revision(builder, stage)
        }
        Stage::Adopting { run, .. } if in_place => in_place::adopting(builder, run),
        Stage::Promoting { run } if in_place => in_place::promoting(builder, run),
        Stage::Adopting { run, stall } => adopt::adopting(builder, run, stall),
        Stage::Resting { ending, contested } => rest::resting(builder, ending, contested),
        Stage::Queued { number, revision, size } => rest::queued(builder, number, revision, size),
        Stage::Starting { run } => analyse::starting(builder, run),
        Stage::Analysing { run, step } => analyse::analysing(builder, run, step),
        Stage::Promoting { run } => promote::promoting(builder, run),
        Stage::Stalled { run, cause } => promote::stalled(builder, run, cause),
        Stage::Restoring { run, cause } => promote::restoring(builder, run, cause),
        Stage::Returning { run } => promote::returning(builder, run),
        Stage::Withdrawing { run, ending, next_size } => withdraw::withdrawing(builder, run, ending, next_size),
    }
}
