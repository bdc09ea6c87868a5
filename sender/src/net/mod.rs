//! What the providers share below the level of any one service.

pub mod client;
pub mod encrypt;
pub mod guard;
pub mod jwt;
pub mod keys;
pub mod private;
pub mod reply;
pub mod signature;
pub mod token;
