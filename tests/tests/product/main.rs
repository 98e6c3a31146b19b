//! Tests of the real programs. `docs/promises.md` says which of them attack which promise.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod chaos;
mod cluster;
mod cluster_failures;
mod commands;
mod deploys;
mod functions;
mod hardware_nodes;
mod hardware_samples;
mod hardware_verifiers;
mod image;
mod kubernetes;
mod languages;
mod limits;
mod models;
mod operating;
mod p1_secrecy;
mod p2_identity;
mod p3_integrity;
mod p4_freshness;
mod p4_witnesses;
mod p5_order;
mod p6_isolation;
mod p7_confinement;
mod p8_limits;
mod p9_proof;
mod photos;
mod plugins;
mod proxy;
mod queued;
mod repeats;
mod reuse;
mod simulation;
mod snapshots;
mod state;
mod state_owner;
mod stores;
mod triggers;
mod workflows;
