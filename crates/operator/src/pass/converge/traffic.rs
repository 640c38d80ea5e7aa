//! Services and routes.

use serin_api::{Kind, Percent, Side, Split};
use serin_traffic::Object;

use super::Writer;
use crate::{
    cluster::Call,
    pass::attempts::{Slot, Write, intent},
    report::Notice,
};

impl Writer<'_> {
    pub(super) async fn traffic(&mut self) {
        let (job, split) = (self.job, self.job.decision.world.split);
        if job.canary.deleting {
            return;
        }
        for service in job.scene.app().side_services() {
            // With no split to write, a Service that exists may be serving, and stays as it is.
            if split.is_some() || job.scene.seen(&service).is_some_and(|seen| seen.cached.is_none()) {
                self.object(&service).await;
            }
        }
        let exists = |side| {
            let address = job.pass.name.sibling(Kind::SERVICE, &job.scene.plan.binding.service_of(side));
            job.pass.context.cache.version(&address).is_some()
        };
        // A route to a Service that could not be created would fail every request.
        let routable = |split: &Split| {
            [Side::Stable, Side::Candidate].into_iter().all(|it| split.share(it) == Percent::NONE || exists(it))
        };
        for object in
            split.filter(routable).map(|split| job.scene.app().routing(&job.scene.router, split)).into_iter().flatten()
        {
            self.object(&object).await;
        }
    }

    async fn object(&mut self, whole: &Object) {
        let job = self.job;
        let Some(seen) = job.scene.seen(whole) else { return };
        let (address, routing) = (&seen.address, whole.routing_only());
        let reroutes = job.scene.change(&routing, &self.notes.attempts).is_some();
        let object = if reroutes && seen.cached.is_some() { &routing } else { whole };
        let Some(change) = job.scene.change(object, &self.notes.attempts) else { return };
        let call = match &seen.cached {
            None => Call::Create(address.clone(), change),
            Some(cached) => Call::guarded_patch(address, cached.version.as_str(), change),
        };
        let takes_a_risk = job.decision.world.split.is_some_and(|split| split != Split::AT_REST) && job.is_undecided();
        let write = Write {
            slot: if reroutes { Slot::Traffic(address.clone()) } else { Slot::Metadata(address.clone()) },
            intent: intent(object),
            what: address.to_string(),
            run: job.run().filter(|_| reroutes && takes_a_risk),
        };
        if let Some((before, after)) = seen.json().zip(self.attempt(write, job.pass.context.write(address, call)).await)
            && let Some(ports) = serin_traffic::lost_ports(&before, &after)
        {
            let notice =
                Notice::warning(format!("{address} no longer has port {ports}, which spec.service does not name"));
            job.pass.context.events.publish(&job.scene.owner, notice);
        }
    }
}
