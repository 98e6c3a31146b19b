//! The keepers, as another node reaches them.

use std::sync::Arc;
use std::time::Duration;

use cloister_mesh::{Link, Mesh};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::peer::ToKeeper;
use cloister_wire::roster::Role;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

const ANSWER_TIME: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Keepers {
    mesh: Arc<Mesh>,
    leader: Arc<Mutex<Option<Link>>>,
}

impl Keepers {
    pub fn new(mesh: Arc<Mesh>) -> Self {
        Self { mesh, leader: Arc::default() }
    }

    /// Asks all the others, and takes the first that agrees.
    async fn first<T: Serialize + DeserializeOwned>(
        &self,
        request: &ToKeeper,
        time: Duration,
    ) -> Result<(Link, T), Problem> {
        let mut failure = Cause::Unavailable.because("no keeper answers at present");
        let ask = |address| async move {
            let link = tokio::time::timeout(time, self.mesh.link(&address)).await.ok()?.ok()?;
            let is_other = link.card().role == Role::Keeper && link.card().node != self.mesh.card().node;
            is_other.then_some(())?;
            Some(link.ask(request, time).await.map(|answer| (link, answer)))
        };
        let addresses = self.mesh.vault().directory().await?.keepers;
        let mut answers: FuturesUnordered<_> = addresses.into_iter().map(ask).collect();
        while let Some(answer) = answers.next().await {
            match answer {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(problem)) if problem.cause != Cause::Unavailable => failure = problem,
                _ => {}
            }
        }
        Err(failure)
    }

    pub async fn ask_any<T: Serialize + DeserializeOwned>(&self, request: &ToKeeper) -> Result<T, Problem> {
        Ok(self.first(request, ANSWER_TIME).await?.1)
    }

    /// The one that says it leads.
    pub async fn find_leader(&self, time: Duration) -> Result<Link, Problem> {
        let (link, ()) = self.first(&ToKeeper::Leads, time).await?;
        Ok(self.leader.lock().insert(link).clone())
    }

    /// Asks the one that led last time.
    pub async fn ask_leader<T: Serialize + DeserializeOwned>(
        &self,
        request: &ToKeeper,
        time: Duration,
    ) -> Result<T, Problem> {
        let known = self.leader.lock().clone();
        let leader = if let Some(link) = known { link } else { self.find_leader(time).await? };
        leader.ask(request, time).await.inspect_err(|_| *self.leader.lock() = None)
    }

    /// Waits out a change of keeper first.
    pub async fn ask_patiently<T: Serialize + DeserializeOwned>(
        &self,
        request: &ToKeeper,
        time: Duration,
    ) -> Result<T, Problem> {
        let found = async {
            while self.find_leader(ANSWER_TIME).await.is_err() {
                tokio::time::sleep(cloister_state::lease::TICK).await;
            }
        };
        let _ = tokio::time::timeout(4 * ANSWER_TIME, found).await;
        self.ask_leader(request, time).await
    }
}
