//! Takes messages from the host's queues, and hands each to its app.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cloister_flow::Verdict;
use cloister_wire::api::Cause;
use cloister_wire::host::Delivery;
use cloister_wire::limits;
use tokio::sync::Semaphore;

use super::Worker;

const AFTER_FAILURE: Duration = Duration::from_secs(1);
const WHILE_FROZEN: Duration = Duration::from_secs(30);
/// No honest envelope is nearly this long.
const ENVELOPE: usize = 4 << 10;

impl Worker {
    /// Ends once the node is stopping.
    pub(super) async fn take_deliveries(self: Arc<Self>) {
        let places = Arc::new(Semaphore::new(limits::NODE_DELIVERIES));
        while let Ok(place) = places.clone().acquire_owned().await {
            let (claimed, worker) = (self.vault.claim().await, self.clone());
            let Ok(work) = self.admission.begin() else { return };
            match claimed {
                Ok(Some(delivery)) => drop(tokio::spawn(async move {
                    let (ticket, verdict) = (delivery.ticket, worker.judge(delivery).await);
                    worker.vault.answer(ticket, verdict.again).await;
                    drop((place, work));
                })),
                Ok(None) => {}
                Err(_) => {
                    drop(work);
                    tokio::time::sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    async fn judge(self: &Arc<Self>, delivery: Delivery) -> Verdict {
        if self.tenure.is_some() && self.keeper.settle().await.is_err() {
            return Verdict::later();
        }
        let app = self.keeper.app_of_queue(delivery.queue);
        if app.as_ref().is_some_and(|app| self.keeper.check_thawed(app).is_err()) {
            return Verdict { again: Some(WHILE_FROZEN), refusal: None };
        }
        if app.as_ref().is_some_and(|app| app.record.passage.is_some()) {
            return Verdict::later();
        }
        let release = app.and_then(|app| self.release(&app));
        let Some((stage, release)) = release.and_then(|release| Some((self.stage(&release).ok()?, release))) else {
            self.refused_messages.fetch_add(1, Relaxed);
            return Verdict::default();
        };
        let (queue, first) = (&release.tenant.queue, delivery.first.as_bytes().len());
        let verdict = if !delivery.is_submission && first <= ENVELOPE {
            queue.deliver(&stage, delivery.first).await
        } else if u64::from(delivery.parts) > limits::SUBMISSION.div_ceil(limits::BLOB as u64)
            || !delivery.is_submission
        {
            Verdict::refused("a message: it is too long")
        } else {
            let submit = async {
                queue.check_room(&*stage).await?;
                let _room = release.tenant.room_for_submission(
                    first as u64 + u64::from(delivery.parts.saturating_sub(1)) * limits::BLOB as u64,
                )?;
                queue.submit(&stage, self.vault.whole(&delivery).await?).await
            };
            match submit.await {
                Ok(_) => Verdict::default(),
                Err(problem) if problem.status >= 500 || problem.cause == Cause::OverLimit => Verdict::later(),
                Err(problem) => Verdict::refused(format!("a request that was left at the host: {problem}")),
            }
        };
        if let Some(refusal) = &verdict.refusal {
            self.refused_messages.fetch_add(1, Relaxed);
            stage.log("queue", &format!("refused {refusal}"));
        }
        verdict
    }
}
