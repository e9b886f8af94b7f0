//! A secret that lets a client in.

use subtle::ConstantTimeEq;

use super::limits::{MAX_TOKEN, MIN_TOKEN};
use crate::secret::Secret;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Token(Secret);

impl Token {
    pub fn new(token: &str) -> Result<Self> {
        let fits = (MIN_TOKEN..=MAX_TOKEN).contains(&token.len());
        if !fits || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid(format_args!(
                "the token must be {MIN_TOKEN} to {MAX_TOKEN} ASCII characters with no \
                 spaces; `openssl rand -hex 32` makes one"
            )));
        }
        Ok(Self(token.to_owned().into()))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.expose().as_bytes()
    }

    /// The time that this takes does not depend on how much of the token is right.
    pub fn is_in(&self, authorization: &str) -> bool {
        let Some((scheme, given)) = authorization.split_once(' ') else { return false };
        let is_same = given.trim_start().as_bytes().ct_eq(self.bytes());
        bool::from(is_same) && scheme.eq_ignore_ascii_case("bearer")
    }
}
