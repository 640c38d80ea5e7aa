//! One function for each stage. Together they alone know the order of things.

mod adopt;
mod analyse;
mod promote;
mod rest;
mod withdraw;

use crate::{
    Announcement, HoldWish, Stage, World,
    pass::{Next, Pass},
};

pub(crate) fn step(pass: &mut Pass, stage: Stage) -> Next {
    match stage {
        Stage::Terminating => terminating(pass),
        _ if pass.seen.deleting => {
            pass.announce(Announcement::Terminating);
            Next::Go(Stage::Terminating)
        }
        Stage::Unseen => adopt::unseen(pass),
        Stage::Adopting { run, stall } => adopt::adopting(pass, run, stall),
        Stage::Resting { ending, contested } => rest::resting(pass, ending, contested),
        Stage::Queued { number, revision, size } => rest::queued(pass, number, revision, size),
        Stage::Starting { run } => analyse::starting(pass, run),
        Stage::Analysing { run, step } => analyse::analysing(pass, run, step),
        Stage::Promoting { run } => promote::promoting(pass, run),
        Stage::Stalled { run, cause } => promote::stalled(pass, run, cause),
        Stage::Restoring { run, cause } => promote::restoring(pass, run, cause),
        Stage::Returning { run } => promote::returning(pass, run),
        Stage::Withdrawing { run, ending, next_size } => withdraw::withdrawing(pass, run, ending, next_size),
    }
}

/// The garbage collector is removing what we made, and nothing may be made again.
fn terminating(pass: &mut Pass) -> Next {
    pass.world = World { hold: HoldWish::Release, ..World::default() };
    Next::Stay(Stage::Terminating)
}
