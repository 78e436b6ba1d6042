//! Limits the connections that have not authenticated, and picks the one to drop when there are too many.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// At most a fixed number of members. A newcomer displaces the oldest of the address that has the most, so a
/// flood from one address displaces only itself.
#[derive(Debug)]
pub struct ConnectionLimit<T> {
    room: usize,
    arrivals: u64,
    members: BTreeMap<IpAddr, BTreeMap<u64, T>>,
    /// For each address, how many members it has and its oldest. The last gives way first.
    ranks: BTreeSet<(usize, Reverse<Ticket>)>,
}

/// Names one member. An earlier arrival has a lesser ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64, IpAddr);

impl<T> ConnectionLimit<T> {
    pub fn of_at_most(room: usize) -> Self {
        Self { room, arrivals: 0, members: BTreeMap::new(), ranks: BTreeSet::new() }
    }

    pub fn count_from(&self, address: IpAddr) -> usize {
        self.members.get(&address).map_or(0, BTreeMap::len)
    }

    pub fn oldest_from(&self, address: IpAddr) -> Option<&T> {
        self.members.get(&address)?.values().next()
    }

    /// The member that it displaces is dropped.
    pub fn join(&mut self, address: IpAddr, member: T) -> Ticket {
        if self.room == 0 {
            self.displace();
        }
        self.arrivals += 1;
        let ticket = Ticket(self.arrivals, address);
        self.change(address, |members| drop(members.insert(ticket.0, member)));
        ticket
    }

    /// Does nothing for a member that was displaced.
    pub fn leave(&mut self, Ticket(arrival, address): Ticket) {
        self.change(address, |members| drop(members.remove(&arrival)));
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        let mut leaving = Vec::new();
        for (address, members) in &self.members {
            let gone = members.iter().filter(|(_, member)| !keep(member));
            leaving.extend(gone.map(|(arrival, _)| Ticket(*arrival, *address)));
        }
        leaving.into_iter().for_each(|ticket| self.leave(ticket));
    }

    pub fn displace(&mut self) {
        if let Some(&(_, Reverse(ticket))) = self.ranks.last() {
            self.leave(ticket);
        }
    }

    fn change(&mut self, address: IpAddr, change: impl FnOnce(&mut BTreeMap<u64, T>)) {
        let rank = |members: &BTreeMap<u64, T>| {
            members.keys().next().map(|oldest| (members.len(), Reverse(Ticket(*oldest, address))))
        };
        let mut members = self.members.remove(&address).unwrap_or_default();
        if let Some(rank) = rank(&members) {
            self.ranks.remove(&rank);
        }
        self.room += members.len();
        change(&mut members);
        self.room = self.room.saturating_sub(members.len());
        if let Some(rank) = rank(&members) {
            self.ranks.insert(rank);
            self.members.insert(address, members);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(arrivals: &[u8]) -> ConnectionLimit<usize> {
        let mut limit = ConnectionLimit::of_at_most(3);
        for (position, host) in arrivals.iter().enumerate() {
            limit.join([192, 0, 2, *host].into(), position);
        }
        limit
    }

    fn positions(limit: &ConnectionLimit<usize>) -> Vec<usize> {
        limit.members.values().flat_map(BTreeMap::values).copied().collect()
    }

    #[test]
    fn a_flood_displaces_only_itself_and_lets_others_in() {
        assert_eq!(positions(&after(&[1, 2, 2, 2, 2, 2])), [0, 4, 5]);
        assert_eq!(positions(&after(&[1, 2, 2, 2, 3])), [0, 3, 4]);
    }

    #[test]
    fn among_equals_the_oldest_gives_way() {
        assert_eq!(positions(&after(&[2, 1, 3, 4])), [1, 2, 3]);
    }

    #[test]
    fn one_that_leaves_makes_room_once_and_leaves_nothing_behind() {
        let mut limit = after(&[1, 2]);
        let ticket = limit.join([192, 0, 2, 3].into(), 2);
        limit.leave(ticket);
        limit.leave(ticket);
        assert_eq!((limit.room, limit.members.len(), limit.ranks.len()), (1, 2, 2));
        assert_eq!([1, 3].map(|host| limit.count_from([192, 0, 2, host].into())), [1, 0]);
        limit.retain(|position| *position == 1);
        assert_eq!((limit.room, positions(&limit)), (2, vec![1]));
    }
}
