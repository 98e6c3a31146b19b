//! The newest marks of an app that a user has been given. All their programs share them, through one file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cloister_wire::Label;
use cloister_wire::api::header;
use cloister_wire::mark::{History, Mark};
use cloister_wire::roster::ClusterId;
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::home::{create, read, write};
use crate::{Error, Home, Result};

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    marks: BTreeMap<History, String>,
}

impl Kept {
    /// Tells whether any of `offered` was newer.
    fn advance(&mut self, offered: &[(Mark, String)]) -> bool {
        let order = |text: &String| Mark::from_header(text.as_bytes()).map(|(mark, ..)| mark.order());
        let mut take = |(mark, text): &(Mark, String)| {
            let is_newer = self.marks.get(&mark.history).and_then(order) < Some(mark.order());
            is_newer.then(|| self.marks.insert(mark.history, text.clone())).is_some()
        };
        offered.iter().filter(|offer| take(offer)).count() > 0
    }
}

pub(crate) struct Marks {
    home: Home,
    path: PathBuf,
    kept: Kept,
}

impl Marks {
    pub fn read(home: &Home, cluster: ClusterId, app: &Label) -> Result<Self> {
        let path = home.marks(cluster, app);
        Ok(Self { home: home.clone(), kept: read(&path)?.unwrap_or_default(), path })
    }

    /// They replace any that the request has, which a client of the proxy may have kept from before a loss.
    pub fn attach(&self, headers: &mut HeaderMap) {
        headers.remove(header::MARK);
        let values = self.kept.marks.values().filter_map(|text| HeaderValue::try_from(text).ok());
        values.for_each(|value| _ = headers.append(header::MARK, value));
    }

    /// Stores those of an answer that are newer, before anyone acts on that answer.
    pub async fn keep(mut self, headers: &HeaderMap) -> Result<()> {
        let parse = |value: &HeaderValue| Some((Mark::from_header(value.as_bytes())?.0, value.to_str().ok()?.into()));
        let offered: Vec<_> = headers.get_all(header::MARK).iter().filter_map(parse).collect();
        if !self.kept.advance(&offered) {
            return Ok(());
        }
        let store = move || {
            let _lock = self.home.lock()?;
            let mut kept: Kept = read(&self.path)?.unwrap_or_default();
            self.path.parent().into_iter().try_for_each(create)?;
            if kept.advance(&offered) { write(&self.path, &kept) } else { Ok(()) }
        };
        tokio::task::spawn_blocking(store).await.map_err(Error::failed)?
    }
}

impl Home {
    /// Forgets the marks of an app, and tells whether there were any.
    pub fn forget_marks(&self, cluster: ClusterId, app: &Label) -> Result<bool> {
        let (_lock, path) = (self.lock()?, self.marks(cluster, app));
        if !path.exists() {
            return Ok(false);
        }
        std::fs::remove_file(&path).map(|()| true).map_err(|cause| Error::file(&path, cause))
    }

    fn marks(&self, cluster: ClusterId, app: &Label) -> PathBuf {
        self.0.join(format!("marks/{cluster}/{app}.json"))
    }
}
