//! What a pod runs. An image or a config says in its own name what is wrong with it.

use serde_json::Value;
use serin_api::Kind;

use crate::model::{objects::text, storage::Storage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Defect {
    FailsChecks,
    NeverReady,
    NeverReadyAsPrimary,
    /// The rollback hook asks to roll it back.
    Vetoed,
    /// The Job that runs before the first step fails.
    FailsJob,
    /// Admission does not let a primary have this image.
    Denied,
}

impl Defect {
    pub const ALL: [Self; 6] = [
        Self::FailsChecks,
        Self::NeverReady,
        Self::NeverReadyAsPrimary,
        Self::Vetoed,
        Self::FailsJob,
        Self::Denied,
    ];

    /// Those that any image or config can have.
    pub const GENERAL: [Self; 4] = [
        Self::FailsChecks,
        Self::NeverReady,
        Self::NeverReadyAsPrimary,
        Self::Vetoed,
    ];

    /// The name of an image or config that has this defect.
    pub fn append_to(self, name: &str) -> String {
        format!("{name}-{self:?}")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    pub image: String,
    pub config: String,
}

impl Version {
    /// What a pod that started from `template` now would run, or `None` if its config is missing.
    pub fn of(template: &Value, storage: &Storage) -> Option<Self> {
        let volume = &template["spec"]["volumes"][0];
        let content = |kind, name| Some(text(&storage.get(kind, name)?["data"]["content"]).to_owned());
        let config = match (
            volume["configMap"]["name"].as_str(),
            volume["secret"]["secretName"].as_str(),
        ) {
            (Some(name), _) => content(Kind::CONFIG_MAP, name)?,
            (_, Some(name)) => content(Kind::SECRET, name)?,
            (None, None) => String::new(),
        };
        Some(Self {
            config,
            ..Self::image_of(template)
        })
    }

    pub fn image_of(template: &Value) -> Self {
        Self {
            image: text(&template["spec"]["containers"][0]["image"]).to_owned(),
            config: String::new(),
        }
    }

    pub fn has(&self, defect: Defect) -> bool {
        let suffix = defect.append_to("");
        self.image.ends_with(&suffix) || self.config.ends_with(&suffix)
    }

    pub fn is_sound(&self) -> bool {
        !Defect::ALL.into_iter().any(|defect| self.has(defect))
    }
}
