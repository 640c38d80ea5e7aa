//! A kind of which only the wanted objects are kept. The tests' Secrets have the shape of their Services.

use super::*;

const SECRETS: WatchKey = WatchKey {
    kind: Kind::SECRET,
    namespace: None,
};

fn web() -> Address {
    Name::new("shop", "web").at(Kind::SECRET)
}

impl Urgent {
    fn list_secrets(&self, secrets: &[Value]) {
        self.cache.list_began(&SECRETS);
        secrets.iter().for_each(|it| self.cache.watched(Kind::SECRET, it));
        self.cache.list_ended(&SECRETS, Some(&Version::new("100")));
    }

    /// As a reader that is not urgent sees it.
    fn secret(&mut self) -> Result<Option<Value>, Unknown> {
        let found = self.cache.reader("patient", &mut self.read).get(&web())?;
        Ok(found.map(|cached| (*cached.view).clone()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_leaves_only_what_was_wanted_or_is_always_kept_and_that_needs_no_call() {
    let mut test = Urgent::new();
    test.cache.lock().want(Kind::SECRET, &web().name);
    test.list_secrets(&[service("ours", ALWAYS_KEPT), service("unrelated", 1), service("web", 2)]);
    let kept = Vec::from_iter(test.cache.lock().all(Kind::SECRET).map(|(name, _)| name.name.clone()));
    assert_eq!(kept, ["ours", "web"]);
    assert_eq!(test.secret(), Ok(Some(json!(2))));
    assert!(!test.is_woken().await);
    assert_eq!(test.server.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_object_is_never_absent_but_is_read_once_and_then_followed() {
    let mut test = Urgent::new();
    test.server.set(service("web", 1));
    test.list_secrets(&[service("web", 1)]);
    test.cache.watched(Kind::SECRET, &service("ours", ALWAYS_KEPT));
    assert!(!test.cache.is_absent(&web()));
    assert_eq!(test.secret(), Err(Unknown::Listing));
    assert!(test.is_woken().await);
    assert_eq!(test.secret(), Ok(Some(json!(1))));

    test.cache.deleted(Kind::SECRET, &service("web", 101));
    assert_eq!(test.secret(), Ok(None));
    test.cache.watched(Kind::SECRET, &service("web", 102));
    assert_eq!(test.secret(), Ok(Some(json!(102))));
    assert_eq!(test.server.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_was_found_to_be_absent_wakes_its_reader_when_it_is_made() {
    let mut test = Urgent::new();
    test.server.set(Value::Null);
    test.list_secrets(&[]);
    test.secret().unwrap_err();
    assert!(test.is_woken().await);
    assert_eq!(test.secret(), Ok(None));
    assert!(test.cache.is_absent(&web()) && !test.is_woken().await);

    test.cache.watched(Kind::SECRET, &service("web", 101));
    assert!(test.is_woken().await);
    assert_eq!(test.secret(), Ok(Some(json!(101))));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_object_that_cannot_be_read_gives_the_error_until_it_can() {
    let mut test = Urgent::new();
    test.list_secrets(&[service("web", 1)]);
    test.secret().unwrap_err();
    assert!(test.is_woken().await);
    let reason = "Secret web cannot be read: too many requests";
    assert_eq!(test.secret(), Err(Unknown::Blocked(reason.into())));

    test.server.set(service("web", 1));
    assert!(test.is_woken().await);
    assert_eq!(test.secret(), Ok(Some(json!(1))));
}

#[tokio::test(start_paused = true)]
async fn a_reply_does_not_bring_back_an_object_that_was_deleted_during_the_call() {
    let mut test = Urgent::new();
    test.list_secrets(&[service("web", 1)]);
    let asked = test.cache.expect_reply(&web());
    test.cache.deleted(Kind::SECRET, &service("web", 101));
    test.cache.replied(&web(), &service("web", 1), asked);
    assert_eq!(test.secret(), Ok(None));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_a_list_passed_before_it_was_read_is_not_absent_when_that_list_ends() {
    let mut test = Urgent::new();
    test.server.set(service("web", 1));
    test.cache.list_began(&SECRETS);
    test.cache.watched(Kind::SECRET, &service("web", 1));
    let asked = test.cache.expect_reply(&web());
    test.cache.replied(&web(), &service("web", 1), asked);
    test.cache.list_ended(&SECRETS, Some(&Version::new("100")));
    assert_eq!(test.secret(), Err(Unknown::Listing));
    assert!(test.is_woken().await);
    assert_eq!(test.secret(), Ok(Some(json!(1))));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_was_wanted_before_a_list_that_lacks_it_is_absent_with_no_call() {
    let mut test = Urgent::new();
    test.cache.lock().want(Kind::SECRET, &web().name);
    test.list_secrets(&[]);
    assert_eq!(test.secret(), Ok(None));
}
