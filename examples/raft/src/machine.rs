//! The state machine: the pairs, and the last snapshot of them.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};

use crate::types::{Put, Table, Types};

#[derive(Clone, Default)]
pub struct Machine(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// How far the log has been applied, and the members as of then.
    applied: SnapshotMetaOf<Types>,
    /// A snapshot or a scan shares it until the next write, which then copies it.
    table: Table,
    snapshot: Option<SnapshotOf<Types, Table>>,
}

impl Machine {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn table(&self) -> Table {
        self.state().table.clone()
    }
}

impl State {
    fn keep_snapshot(&mut self) -> SnapshotOf<Types, Table> {
        self.snapshot
            .insert(Snapshot { meta: self.applied.clone(), snapshot: self.table.clone() })
            .clone()
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Table;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let applied = self.state().applied.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut state = self.state();
            state.applied.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Put { key, value }) => {
                    drop(Arc::make_mut(&mut state.table).insert(key, value))
                }
                EntryPayload::Membership(members) => {
                    state.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                }
            }
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        table: Table,
    ) -> io::Result<()> {
        let mut state = self.state();
        (state.applied, state.table) = (meta.clone(), table);
        state.keep_snapshot();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Table>>> {
        Ok(self.state().snapshot.clone())
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Table;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Table>> {
        Ok(self.state().keep_snapshot())
    }
}
