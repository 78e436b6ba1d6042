//! The writes of the repair steps.
