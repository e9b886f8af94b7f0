//! The handlers that `fanlog run` offers, and where it sends dead letters. Each handler is a
//! [`Handler`](crate::processor::Handler) like any library user's, and uses nothing of a processor
//! that is not public.
//!
//! A kind of handler is a folder here, whose `settings.rs` implements the two traits in [`kind`], and
//! a line in [`kinds`].

pub(crate) mod child;
pub(crate) mod destination;
pub(crate) mod function;
pub(crate) mod invoker;
pub(crate) mod kcl;
pub(crate) mod kind;
pub(crate) mod lambda;
mod lambda_event;
mod pieces;
mod reply;
pub(crate) mod webhook;
mod window;

/// Every kind of handler, with none of its keys set.
pub(crate) fn kinds() -> Vec<Box<dyn kind::HandlerSettings>> {
    vec![
        Box::<kcl::settings::KclSettings>::default(),
        Box::<lambda::settings::LambdaSettings>::default(),
        Box::<function::settings::FunctionSettings>::default(),
        Box::<webhook::settings::WebhookSettings>::default(),
    ]
}
