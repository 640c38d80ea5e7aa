//! Working out the copies that a primary needs, those to delete, and the gaps that remain.

use serde_json::Value;
use serin_api::{Claim, Kind, LabelMap, Owner, SelectorExt, Side, items};

use super::{
    IGNORED,
    copy::{PolicyCopy, Role, includes_running, peer_spec, subject_specs},
    keys::Key,
    kinds::{Coexistence, PolicyKind, SERVER},
    linkerd,
    pods::{Pods, RevisionLabels},
    policy::{PEER_OF, Policy, Rule, without},
};

/// What is known of the cluster.
pub trait PolicyLookup {
    /// The policies that are indexed under `key`.
    fn find(&mut self, key: &Key) -> Vec<Policy>;

    /// A policy in the Canary's namespace.
    fn get(&mut self, kind: &'static PolicyKind, name: &str) -> Option<Policy>;

    /// The labels of that namespace, if they can be read.
    fn namespace_labels(&mut self) -> Option<LabelMap>;

    /// A workload in it, other than the two sides, whose pods have labels that `selects` picks.
    fn other_workload(&mut self, selects: &dyn Fn(&LabelMap) -> bool) -> Option<String>;
}

/// The input of [`plan`], for one Canary.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// The Canary.
    pub owner: &'a Owner,
    /// The name of its primary.
    pub primary: &'a str,
    /// Its pods.
    pub pods: Pods,
    /// Whether new copies may restrict the primary's traffic.
    pub may_restrict: bool,
    /// The Canary's [`IGNORED`] annotation.
    pub ignored: &'a str,
}

/// The copies that one primary needs, and the gaps that remain.
#[derive(Debug, Default)]
pub struct Plan {
    /// The copies to keep, in the order in which to write them.
    pub copies: Vec<PolicyCopy>,
    /// The copies to delete.
    pub unwanted: Vec<(&'static PolicyKind, String)>,
    /// The policies that have no copy, because it might restrict the primary.
    pub withheld: Vec<String>,
    /// What cannot be kept in force.
    pub gaps: Vec<Gap>,
}

/// A policy that treats the primary differently from the target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The cause, and how to fix it.
    pub message: String,
    /// Whether it concerns pods that the primary runs now, and not only those of the next revision.
    pub is_for_running: bool,
}

/// Works out what `request` needs.
pub fn plan(mut request: Request, lookup: &mut impl PolicyLookup) -> Plan {
    let policies = relevant_policies(&request, lookup);
    if policies
        .iter()
        .flat_map(Policy::alternatives)
        .flatten()
        .any(|it| it.tests_namespace_labels())
    {
        request.pods.namespace_labels = lookup.namespace_labels();
    }
    let (ours, others): (Vec<_>, Vec<_>) = policies.into_iter().partition(|policy| request.is_ours(policy));
    let mut planner = Planner {
        request: &request,
        ours: &ours,
        others: &others,
        lookup,
        plan: Plan::default(),
    };
    let mut copied = Vec::new();
    for policy in others
        .iter()
        .filter(|policy| !request.ignores(policy) && policy.mark(PEER_OF).is_none())
    {
        if policy.source().is_none() {
            planner.report_unintended_matches(policy);
            if planner.copy_subject(policy, &copied) {
                copied.push(policy);
            }
        }
        planner.copy_peers(policy);
    }
    copied.retain(|policy| policy.kind.kind == SERVER);
    planner.copy_server_referrers(&copied);

    let mut plan = planner.plan;
    // Copies that allow traffic are written before those that isolate pods.
    plan.copies
        .sort_by_key(|copy| (copy.kind.is_exclusive(), copy.restricts, !has_rules(copy)));
    let is_wanted = |it: &Policy| {
        plan.copies
            .iter()
            .any(|copy| copy.kind == it.kind && copy.name == it.name())
    };
    plan.unwanted = ours
        .iter()
        .filter(|it| !is_wanted(it))
        .map(|it| (it.kind, it.name().to_owned()))
        .collect();
    plan.withheld.dedup();
    plan.gaps.dedup();
    plan
}

fn has_rules(copy: &PolicyCopy) -> bool {
    copy.specs.iter().any(|spec| {
        copy.kind
            .directions
            .iter()
            .any(|it| items(&spec[it.rules]).next().is_some())
    })
}

/// The policies that may select either side, this Canary's copies, and their sources. The oldest comes first.
fn relevant_policies(request: &Request, lookup: &mut impl PolicyLookup) -> Vec<Policy> {
    let Owner { namespace, name, .. } = request.owner;
    // A claim by label has a long name shortened, so both forms are looked up.
    let selector = request.owner.selector();
    let names = [name.as_str(), selector.rsplit('=').next().unwrap_or_default()];
    let keys = request
        .pods
        .keys()
        .into_iter()
        .chain(names.map(|name| Key::copies(namespace, name)));
    let mut policies = Vec::from_iter(keys.flat_map(|key| lookup.find(&key)));
    let ours = policies.iter().filter(|policy| request.is_ours(policy));
    let sources = Vec::from_iter(ours.filter_map(|copy| lookup.get(copy.kind, copy.source()?)));
    policies.extend(sources);
    let identity = |it: &Policy| (it.kind.kind, it.namespace().to_owned(), it.name().to_owned());
    policies.sort_by_cached_key(|it| (it.object["metadata"]["creationTimestamp"].to_string(), identity(it)));
    policies.dedup_by_key(|it| identity(it));
    policies
}

impl Request<'_> {
    /// Whether the Canary has asked to ignore every policy of `kind`.
    pub fn ignores_kind(&self, kind: Kind) -> bool {
        self.lists(kind.name)
    }

    fn ignores(&self, policy: &Policy) -> bool {
        self.ignores_kind(policy.kind.kind) || self.lists(&self.policy_name(policy))
    }

    fn lists(&self, entry: &str) -> bool {
        self.ignored.split(',').any(|listed| listed.trim() == entry)
    }

    /// How a policy is named in [`IGNORED`] and in messages.
    fn policy_name(&self, policy: &Policy) -> String {
        let kind = policy.kind.kind.name;
        if self.is_in_own_namespace(policy) {
            format!("{kind}/{}", policy.name())
        } else {
            format!("{kind}/{}/{}", policy.namespace(), policy.name())
        }
    }

    fn is_in_own_namespace(&self, policy: &Policy) -> bool {
        policy.namespace() == self.owner.namespace
    }

    /// A copy that a restore has left with no owner is known by its mark and its name together.
    fn is_ours(&self, policy: &Policy) -> bool {
        let is_named_for_us = [Role::Subject, Role::Peer].into_iter().any(|role| {
            policy
                .mark(role.mark())
                .is_some_and(|it| role.name(it, self.primary) == policy.name())
        });
        let is_claimed = Claim::of(&policy.object).map_or(is_named_for_us, |claim| self.owner.is_named_by(&claim));
        self.is_in_own_namespace(policy) && policy.source().is_some() && is_claimed
    }
}

struct Planner<'a, S> {
    request: &'a Request<'a>,
    ours: &'a [Policy],
    /// Users' policies, and other Canaries' copies.
    others: &'a [Policy],
    lookup: &'a mut S,
    plan: Plan,
}

impl<S: PolicyLookup> Planner<'_, S> {
    /// Reports a policy that selects the primary and not the target. No copy can take a pod out of a policy.
    fn report_unintended_matches(&mut self, policy: &Policy) {
        let pods = &self.request.pods;
        let alternatives = policy.alternatives();
        let matched = Vec::from_iter(
            pods.revisions
                .iter()
                .filter(|it| alternatives.iter().any(|all| pods.selects_only_primary(all, it))),
        );
        if !matched.is_empty() {
            self.add_gap(
                policy,
                "leaves the target's pods out, but not the primary's",
                includes_running(matched),
            );
        }
    }

    /// Plans a copy of `policy` for the primary, and says whether it gets one. One of those that are `copied` already
    /// may make it unnecessary.
    fn copy_subject(&mut self, policy: &Policy, copied: &[&Policy]) -> bool {
        let pods = &self.request.pods;
        let has_copy = self.has_copy(policy, Role::Subject);
        let revisions = pods.revisions_for(has_copy);
        let subjects = policy.subjects();
        let misses = |revision: &&RevisionLabels| {
            subjects
                .chunks(1)
                .any(|subject| pods.selects_only_target(subject, revision))
        };
        if !revisions.iter().any(|revision| misses(&revision)) {
            return false;
        }
        let missed = Vec::from_iter(pods.revisions.iter().filter(misses));
        if self.has_substitute(policy, &missed, copied) {
            return false;
        }
        let is_for_running = has_copy || includes_running(missed);
        if !self.request.is_in_own_namespace(policy) {
            self.add_gap(
                policy,
                "selects the target's pods from another namespace",
                is_for_running,
            );
            return false;
        }
        // A budget counts all of its pods together, so a copy for some of them would mean something else.
        if policy.kind.kind == Kind::DISRUPTION_BUDGET
            && !has_copy
            && let Some(subject) = subjects
                .first()
                .filter(|subject| !pods.selects_no_other_workload(subject))
            && let Some(other) = self
                .lookup
                .other_workload(&|it| subject.pods.iter().all(|test| test.matches(it)))
        {
            self.add_gap(
                policy,
                &format!("counts the target's pods together with those of {other}"),
                is_for_running,
            );
            return false;
        }
        let subjects_of_copy = self
            .copy_of(policy, Role::Subject)
            .map(Policy::subjects)
            .unwrap_or_default();
        let specs = subject_specs(policy, &pods.for_copy(&subjects, &subjects_of_copy), &revisions);
        self.add_copy(
            policy,
            PolicyCopy::new(policy, Role::Subject, self.request.primary, specs, is_for_running),
        )
    }

    /// Whether the primary has another policy that does the job of `policy`, or that rules a copy of it out.
    fn has_substitute(&self, policy: &Policy, missed: &[&RevisionLabels], copied: &[&Policy]) -> bool {
        let pods = &self.request.pods;
        let spec = &policy.object["spec"];
        let selects = |other: &Policy, revision, side| {
            other
                .specs()
                .filter_map(|spec| other.subject(spec))
                .any(|it| pods.selects(&it, revision, side))
        };
        let body = |it: &Policy| {
            Vec::from_iter(
                it.specs()
                    .map(|spec| without(spec, it.kind.subject.unwrap_or_default())),
            )
        };
        let is_alike = |other: &Policy, revision| match policy.kind.coexistence {
            Coexistence::Forbidden => true,
            Coexistence::ForbiddenPerPort => other.object["spec"]["port"] == spec["port"],
            Coexistence::ScrapesTwice => {
                scrape_endpoints(&other.object["spec"]) == scrape_endpoints(spec)
                    && !selects(other, revision, Side::Candidate)
            }
            Coexistence::Additive => other.source().is_none() && body(other) == body(policy),
        };
        // A copy left by an earlier Canary is about to be deleted, so it is no substitute. `add_copy` reports that its
        // name is taken.
        let own_name = Role::Subject.name(policy.name(), self.request.primary);
        let is_leftover = |other: &Policy| other.source().is_some() && other.name() == own_name;
        let is_covered = |revision| {
            let present = self
                .others
                .iter()
                .filter(|it| !is_leftover(it) && selects(it, revision, Side::Stable));
            let planned = copied
                .iter()
                .filter(|it| it.kind.is_exclusive() && selects(it, revision, Side::Candidate));
            present
                .chain(planned.copied())
                .any(|other| other.kind == policy.kind && is_alike(other, revision))
        };
        let covered = missed.iter().filter(|revision| is_covered(**revision)).count();
        covered > 0 && (policy.kind.is_exclusive() || covered == missed.len())
    }

    fn copy_peers(&mut self, policy: &Policy) {
        let pods = &self.request.pods;
        let revisions = pods.revisions_for(self.has_copy(policy, Role::Peer));
        let mut specs = Vec::new();
        let mut is_for_running = false;
        for spec in policy.specs() {
            let mut rules = Vec::new();
            for rule in policy.rules(spec) {
                let misses_primary = |it: &&RevisionLabels| {
                    pods.selects_only_target(&rule.peers, it) && !self.has_rule_for_primary(policy, spec, &rule, it)
                };
                let missed = Vec::from_iter(revisions.iter().filter(misses_primary));
                if !missed.is_empty() {
                    is_for_running |= includes_running(missed);
                    rules.push(rule);
                }
            }
            if !rules.is_empty() {
                specs.push(peer_spec(policy, spec, &rules, pods, &revisions));
            }
        }
        if specs.is_empty() {
            return;
        }
        if self.request.is_in_own_namespace(policy) {
            self.add_copy(
                policy,
                PolicyCopy::new(policy, Role::Peer, self.request.primary, specs, is_for_running),
            );
        } else if policy.source().is_none() {
            self.add_gap(
                policy,
                "names the target's pods as a peer from another namespace",
                is_for_running,
            );
        }
    }

    /// Whether a user has written `rule` again for the primary, with the same subject.
    fn has_rule_for_primary(&self, policy: &Policy, spec: &Value, rule: &Rule, revision: &RevisionLabels) -> bool {
        let pods = &self.request.pods;
        let field = policy.kind.subject.unwrap_or_default();
        let peers = rule.direction.peers;
        let is_equivalent = |other: &Rule| {
            other.direction == rule.direction
                && without(other.json, peers) == without(rule.json, peers)
                && other
                    .peers
                    .iter()
                    .any(|peer| pods.selects(peer, revision, Side::Stable))
        };
        self.others
            .iter()
            .filter(|it| it.kind == policy.kind && it.namespace() == policy.namespace() && it.source().is_none())
            .any(|it| {
                it.specs()
                    .any(|its| its[field] == spec[field] && it.rules(its).iter().any(is_equivalent))
            })
    }

    fn copy_server_referrers(&mut self, servers: &[&Policy]) {
        let Some(server) = servers.first() else { return };
        let Request { owner, primary, .. } = self.request;
        let is_for_running = self
            .plan
            .copies
            .iter()
            .any(|copy| copy.kind.kind == SERVER && copy.is_for_running);
        let gaps = self.plan.gaps.len();
        let route_policies = self.lookup.find(&linkerd::gateway_route_policies(&owner.namespace));
        if let Some(policy) = route_policies.iter().find(|policy| !self.request.ignores(policy)) {
            let policy = self.request.policy_name(policy);
            let cause = format!("may have a Gateway API route, which is not copied, for {policy}");
            self.add_gap(server, &cause, is_for_running);
        }
        for copy in linkerd::copies_of_referrers(servers, primary, is_for_running, |key| self.lookup.find(key)) {
            self.add_copy(server, copy);
        }
        // A new Server would deny requests unless everything that refers to it is copied too.
        if self.plan.gaps.len() > gaps {
            let exists = |copy: &PolicyCopy| {
                self.ours
                    .iter()
                    .any(|it| it.kind == copy.kind && it.name() == copy.name)
            };
            self.plan
                .copies
                .retain(|copy| copy.kind.kind.group != SERVER.group || exists(copy));
        }
    }

    fn has_copy(&self, policy: &Policy, role: Role) -> bool {
        self.copy_of(policy, role).is_some()
    }

    fn copy_of(&self, policy: &Policy, role: Role) -> Option<&Policy> {
        if !self.request.is_in_own_namespace(policy) {
            return None;
        }
        self.ours
            .iter()
            .find(|it| it.kind == policy.kind && it.mark(role.mark()) == Some(policy.name()))
    }

    /// Adds `copy` of `source` to the plan and returns true, unless its name is taken or it is withheld.
    fn add_copy(&mut self, source: &Policy, copy: PolicyCopy) -> bool {
        let policy_name = self.request.policy_name(source);
        match self.lookup.get(copy.kind, &copy.name) {
            Some(live) if !self.request.is_ours(&live) => {
                let taken = self.request.policy_name(&live);
                let message = format!(
                    "{policy_name} needs a copy for the primary, but {taken} is not this Canary's; rename that"
                );
                self.plan.gaps.push(Gap {
                    message,
                    is_for_running: copy.is_for_running,
                });
                false
            }
            None if copy.restricts && !self.request.may_restrict => {
                self.plan.withheld.push(policy_name);
                false
            }
            _ => {
                self.plan.copies.push(copy);
                true
            }
        }
    }

    fn add_gap(&mut self, policy: &Policy, cause: &str, is_for_running: bool) {
        let policy_name = self.request.policy_name(policy);
        let selector = &self.request.pods.selector;
        let [target, primary] = [Side::Candidate, Side::Stable].map(|it| selector.value_for(it));
        let message = format!(
            "{policy_name} {cause}; make it treat {key}={primary} as it does {key}={target}, or list it in the \
             Canary's annotation {IGNORED}",
            key = selector.key
        );
        self.plan.gaps.push(Gap {
            message,
            is_for_running,
        });
    }
}

/// What a monitor scrapes of each pod.
fn scrape_endpoints(spec: &Value) -> Vec<[&Value; 4]> {
    items(&spec["podMetricsEndpoints"])
        .map(|it| ["port", "portNumber", "targetPort", "path"].map(|at| &it[at]))
        .collect()
}
