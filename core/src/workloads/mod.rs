//! Workloads that need more than a deleted pod.
