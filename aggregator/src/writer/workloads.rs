//! The writes for KubeVirt and Patroni.
