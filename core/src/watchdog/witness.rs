//! The witness's side: when to grant a peer its lease, and what to promise the leader.
