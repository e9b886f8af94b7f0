//! Two wrappers that change when a future is polled. Neither waits for a timer.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// Polls `future` only when it has been woken itself, and not whenever its task has. This is for
/// one that seldom has news, and shares its task with a busy one.
pub(crate) async fn seldom(future: impl Future<Output = ()>) {
    FuturesUnordered::from_iter([future]).next().await;
}

/// Each time that `future` is woken, the tasks that are ready by then run first. When a burst of
/// events has come, it then finds them all at once: a connection makes one write of them.
#[cfg(feature = "server")]
pub(crate) async fn gathering<F: Future>(future: F) -> F::Output {
    let (mut future, mut has_waited) = (std::pin::pin!(future), true);
    std::future::poll_fn(|cx| {
        has_waited = !has_waited;
        if !has_waited {
            return future.as_mut().poll(cx);
        }
        cx.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::poll_fn;
    use std::pin::pin;
    use std::task::Poll;

    use futures_util::FutureExt;

    #[test]
    fn a_seldom_future_is_not_polled_again_until_it_is_woken() {
        let (polls, waker) = (Cell::new(0), Cell::new(None));
        let mut seldom = pin!(super::seldom(poll_fn(|cx| {
            polls.set(polls.get() + 1);
            waker.set(Some(cx.waker().clone()));
            Poll::Pending
        })));
        let mut polls_after_three = || {
            (0..3).for_each(|_| assert!((&mut seldom).now_or_never().is_none()));
            polls.get()
        };
        assert_eq!(polls_after_three(), 1);
        waker.take().unwrap().wake();
        assert_eq!(polls_after_three(), 2);
    }
}
