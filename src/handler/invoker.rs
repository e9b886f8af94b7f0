//! The handler for all that take Lambda's event: a local function, a deployed one, and a webhook.

use std::time::Duration;

use super::kind::CommonSettings;
use super::lambda_event::{Event, EventWriter};
use super::reply::{self, Form};
use super::window::Windows;
use crate::processor::{Call, Checkpointer, Failure, Handled, Handler};
use crate::settings::values::TimeSpan;
use crate::settings::{Mistake, mistake, settings};

settings! {
    /// The keys of every handler that takes Lambda's event.
    pub(crate) struct InvokerSettings {
        tumbling_window: TimeSpan;
    }
}

impl InvokerSettings {
    /// As in Lambda, 0 stands for none.
    pub fn window(&self, processor: &CommonSettings<'_>) -> Result<Option<Duration>, Mistake> {
        const KEY: &str = "tumbling_window";
        match self.tumbling_window.map(|it| it.0).filter(|it| !it.is_zero()) {
            Some(length) if length.subsec_nanos() > 0 || length.as_secs() > 900 => {
                Err(mistake(KEY, "must be whole seconds, and at most 15m"))
            }
            Some(_) if processor.options.parallelism > 1 => Err(mistake(
                KEY,
                "needs a parallelism of 1, since each call takes the state of the last",
            )),
            length => Ok(length),
        }
    }
}

/// Something that is given events.
pub(crate) trait Target: Send + Sync + 'static {
    /// What one call needs to itself, such as a child.
    type Reservation: Send + 'static;
    const REPLY: Form;
    /// See [`Handler::keeps_own_deadlines`].
    const KEEPS_OWN_DEADLINES: bool;

    /// Waits until a call could begin at once. It is cancel-safe.
    fn reserve(&self) -> impl Future<Output = Result<Self::Reservation, Failure>> + Send;

    /// Gives what the function returned.
    fn invoke(
        &self,
        reservation: Self::Reservation,
        event: Event,
    ) -> impl Future<Output = Result<Vec<u8>, Failure>> + Send;

    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(crate) struct Invoker<T> {
    target: T,
    events: EventWriter,
    tumbling_window: Option<Duration>,
}

pub(crate) struct LaneState<T: Target> {
    reservation: Option<T::Reservation>,
    windows: Option<Windows>,
}

impl<T: Target> Invoker<T> {
    pub fn new(target: T, stream_arn: &str, tumbling_window: Option<Duration>) -> Self {
        Self { target, events: EventWriter::new(stream_arn), tumbling_window }
    }

    async fn invoke(
        &self,
        reservation: &mut Option<T::Reservation>,
        event: Event,
    ) -> Result<Vec<u8>, Failure> {
        let reservation = match reservation.take() {
            Some(reservation) => reservation,
            None => self.target.reserve().await?,
        };
        self.target.invoke(reservation, event).await
    }

    /// Makes the open window's final call, if one is open, and then checkpoints its records.
    async fn close_window(
        &self,
        LaneState { reservation, windows }: &mut LaneState<T>,
    ) -> Result<(), Failure> {
        let Some(windows) = windows else { return Ok(()) };
        let Some(fields) = windows.final_fields() else { return Ok(()) };
        let closing = async {
            let returned = self.invoke(reservation, self.events.windowed(&fields, None)).await?;
            reply::evaluate(&returned, None, T::REPLY)
        };
        closing.await.map_err(|failure| failure.about("the window's final call failed"))?;
        Ok(windows.close().await?)
    }
}

impl<T: Target> Handler for Invoker<T> {
    type State = LaneState<T>;

    async fn start(&self, checkpointer: Checkpointer) -> Result<LaneState<T>, Failure> {
        let windows = self.tumbling_window.map(|length| Windows::new(length, checkpointer));
        Ok(LaneState { reservation: None, windows })
    }

    async fn reserve(&self, lane: &mut LaneState<T>) -> Result<(), Failure> {
        if lane.reservation.is_none() {
            lane.reservation = Some(self.target.reserve().await?);
        }
        Ok(())
    }

    fn unreserve(&self, lane: &mut LaneState<T>) {
        lane.reservation = None;
    }

    async fn handle(&self, lane: &mut LaneState<T>, call: Call) -> Result<Handled, Failure> {
        let LaneState { reservation, windows } = lane;
        let Some(windows) = windows else {
            let returned = self.invoke(reservation, self.events.event(call.clone())).await?;
            reply::check_stateless(&returned)?;
            return reply::evaluate(&returned, Some(&call), T::REPLY).map(|()| Handled::Done);
        };
        let event = self.events.windowed(&windows.fields_for(&call), Some(call.clone()));
        let returned = self.invoke(reservation, event).await?;
        // A state that comes with a failure may count any of the records, so it is not taken.
        reply::evaluate(&returned, Some(&call), T::REPLY)?;
        windows.add(&call, reply::state(&returned)?);
        Ok(Handled::Pending)
    }

    fn fit(&self, call: &Call) -> usize {
        match self.tumbling_window {
            None => self.events.fit(call, 0),
            Some(length) => Windows::fit(length, call).min(self.events.fit(call, Windows::ROOM)),
        }
    }

    fn needs_tick(&self, lane: &LaneState<T>, call: &Call) -> bool {
        lane.windows.as_ref().is_some_and(|windows| windows.closes_before(call))
    }

    async fn idle(&self, lane: &mut LaneState<T>) -> Result<(), Failure> {
        match &lane.windows {
            Some(windows) => windows.until_due().await,
            None => std::future::pending().await,
        }
        Ok(())
    }

    async fn tick(&self, lane: &mut LaneState<T>) -> Result<(), Failure> {
        self.close_window(lane).await
    }

    async fn end(&self, lane: &mut LaneState<T>) -> Result<(), Failure> {
        self.close_window(lane).await
    }

    fn accumulates(&self) -> bool {
        self.tumbling_window.is_some()
    }

    fn is_stateless(&self) -> bool {
        self.tumbling_window.is_none()
    }

    fn warnings(&self) -> Vec<String> {
        self.target.warnings()
    }

    fn keeps_own_deadlines(&self) -> bool {
        T::KEEPS_OWN_DEADLINES
    }
}
