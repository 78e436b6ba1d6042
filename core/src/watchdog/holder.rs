//! The holder's side: when the agent may open, pet and close its watchdog.
