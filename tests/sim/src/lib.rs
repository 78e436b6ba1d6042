//! The simulator's API server. It is a library so that the conformance test can hold it to a real one.

pub mod apiserver;
