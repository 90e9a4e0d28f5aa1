//! The `pg` backend. A lock is a session advisory lock: nothing is stored, and it lasts as long as its session.

mod address;
mod client;
mod conninfo;
mod error;
mod holds;
mod list;
mod lock;
mod pgpass;
mod platform;
mod read;
mod release;
mod settings;
mod tables;
#[cfg(test)]
mod tests;
mod tls;
mod transport;

use async_trait::async_trait;
use tflatch_core::{
    Address, Backend, Clearance, Config, Driver, Listing, Reading, Released, Result, Selection, State, StoreKey,
};

use crate::address::Place;
use crate::client::Database;
use crate::settings::Connection;

pub struct Pg;

impl Driver for Pg {
    fn name(&self) -> &'static str {
        address::BACKEND
    }

    fn arguments(&self) -> &'static str {
        "conn_str index_name schema_name skip_index_creation skip_schema_creation skip_table_creation table_name"
    }

    fn address(&self, text: &str) -> Option<Result<Address>> {
        address::parse(text)
    }

    fn locate(&self, config: &Config) -> Result<State> {
        Ok(Place::of(config)?.state(&Connection::of(config)?))
    }

    fn store(&self, config: &Config) -> Result<StoreKey> {
        Ok(Connection::of(config)?.store())
    }

    fn remark_on_id(&self, id: &str) -> Option<String> {
        id.split('-').map(str::len).eq([8, 4, 4, 4, 12]).then(|| {
            format!("{id} belongs to no lock: the Lock Info in a pg error describes the run that was refused.")
        })
    }

    fn open(&self, config: &Config) -> Result<Box<dyn Backend>> {
        Ok(Box::new(PgBackend { database: Database::new(config)?, place: Place::of(config)? }))
    }
}

struct PgBackend {
    database: Database,
    place: Place,
}

#[async_trait]
impl Backend for PgBackend {
    async fn read(&self) -> Result<Reading> {
        read::read(&self.database, &self.place).await
    }

    async fn release(&self, clearance: Clearance) -> Result<Released> {
        release::release(&self.database, clearance.lock()).await
    }

    async fn list(&self, selections: &[Selection]) -> Result<Listing> {
        list::list(&self.database, selections).await
    }
}
