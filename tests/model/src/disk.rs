//! A witness's file of wards, and the thread that saves it.

use fencepost_core::watchdog::witness::{SavedWard, Witness};

use crate::bounds::{Allow, Bounds, NOW};
use crate::shared::Shared;
use crate::world::World;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Disk {
    /// What the next process reads. A file that is missing or damaged holds no wards.
    pub durable: Vec<SavedWard>,
    writing: Option<Vec<SavedWard>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskEvent {
    /// It also gives up the save before, which failed.
    BeginSave,
    /// What the agent does when a save has failed.
    BeginRemoval,
    /// The file is replaced, and the agent does not hear of that.
    Land,
    FinishSave,
    LoseFile,
}

impl DiskEvent {
    pub const ALL: [Self; 5] =
        [Self::BeginSave, Self::BeginRemoval, Self::Land, Self::FinishSave, Self::LoseFile];
}

impl World {
    pub fn work_disk(&mut self, witness: usize, event: DiskEvent, bounds: &Bounds) -> Option<()> {
        let (witness, disk) = (&mut self.witnesses[witness], &mut self.disks[witness]);
        match event {
            DiskEvent::BeginSave | DiskEvent::BeginRemoval => {
                disk.writing =
                    Some(if event == DiskEvent::BeginSave { witness.to_save(NOW) } else { Vec::new() });
                witness.edit(bounds.no_time(), (), |witness, ()| witness.begin_save());
            }
            DiskEvent::Land => disk.durable = disk.writing.take()?,
            DiskEvent::FinishSave => {
                disk.durable = disk.writing.take()?;
                witness.edit(bounds.no_time(), &disk.durable, |witness, saved| witness.finish_save(saved));
            }
            DiskEvent::LoseFile => disk.durable.clear(),
        }
        Some(())
    }

    /// As a witness does whose disk works.
    pub fn save_all_wards(&mut self, bounds: &Bounds) {
        for witness in 0..self.witnesses.len() {
            self.work_disk(witness, DiskEvent::BeginSave, bounds);
            self.work_disk(witness, DiskEvent::FinishSave, bounds);
        }
    }

    /// A crash and a reboot are alike, since no time is saved.
    pub fn restart_witness(&mut self, witness: usize, bounds: &Bounds) {
        let disk = &mut self.disks[witness];
        disk.writing = None;
        let has_file = bounds.allows(Allow::WitnessFile);
        self.witnesses[witness] =
            Shared::new(if has_file { Witness::restore(&disk.durable, NOW) } else { Witness::new(NOW) });
    }
}
