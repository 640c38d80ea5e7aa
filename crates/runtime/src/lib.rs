#![doc = include_str!("../README.md")]

mod access;
mod api_client;
mod api_error;
mod api_server;
pub mod backoff;
pub mod cache;
mod call;
mod clock;
pub mod direct_reads;
mod lease;
mod name;
mod permit;
mod rate_limiter;
mod scope;
mod supervisor;
mod task;
pub mod watch;
pub mod work_queue;

pub use self::{
    access::Access,
    api_client::{ApiClient, Handle, Observer, WriteCheck},
    api_error::{ApiError, ErrorClass},
    api_server::{ApiServer, Connect, Connection, WRITE_DEADLINE, parse_json},
    call::{Call, Cluster, or_null},
    clock::Clock,
    lease::Lease,
    name::{Address, Name, Version},
    permit::Permit,
    rate_limiter::{Priority, Rate, RateLimiter},
    scope::{Scope, WatchKey},
    supervisor::{Supervisor, TaskEnded},
    task::{Reply, Task},
};
