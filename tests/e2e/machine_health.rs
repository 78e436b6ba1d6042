//! machine_health
