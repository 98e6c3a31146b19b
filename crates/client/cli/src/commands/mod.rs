//! One module for each command: its flags, and what it does.

pub mod apps;
pub mod attest;
pub mod build;
pub mod call;
pub mod deploy;
pub mod dev;
pub mod doctor;
pub mod evidence;
pub mod inbox;
pub mod kv;
pub mod logs;
pub mod measure;
pub mod new;
pub mod proxy;
pub mod queue;
pub mod receipt;
mod role;
pub mod run;
pub mod secret;
pub mod status;
mod steps;
mod trust;
pub mod up;
