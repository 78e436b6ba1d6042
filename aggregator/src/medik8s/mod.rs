//! The medik8s contract for external remediation.
