//! From the flags to an endpoint's settings.

use rondo::congestion::Builtin;
use rondo::{Config, Endpoint, Levels, Rate, Transport, Wait};
use rondo_tls::Tls;

use super::flags::{Congestion, Flags, Waiting};
use crate::output::usage;
use crate::units::Size;

impl Flags {
    pub(crate) fn config(&self, tls: Option<Tls>) -> anyhow::Result<Config> {
        if self.faults.corrupt.fraction() > 0.0 && !self.crc && tls.is_none() {
            return Err(usage("--corrupt needs --crc or TLS, or nothing would catch it"));
        }
        let mut config = Config::default();
        config.tls = tls.map(Into::into);
        config.max_message = bytes(self.max_message);
        config.request_budget = self.request_budget.map(bytes);
        config.reply_budget = self.reply_budget.map(bytes);
        config.peer_timeout = self.peer_timeout.duration();
        config.idle_timeout = config.idle_timeout.max(config.peer_timeout);
        config.pack = !self.no_pack;
        config.crc = self.crc;
        config.rc3 = self.rc3.then(Levels::default);
        config.max_rate =
            self.max_rate.map(|rate| Rate::from_bits_per_second(rate.bits_per_second()));
        config.wait = match self.wait {
            Some(Waiting::Spin) => Wait::Spin,
            Some(Waiting::Sleep) => Wait::Sleep,
            Some(Waiting::Adaptive) | None => Wait::Adaptive,
        };
        config.validate().map_err(usage)?;
        Ok(config)
    }

    pub(crate) fn endpoint<T: Transport>(
        &self,
        transport: T,
        config: Config,
    ) -> anyhow::Result<Endpoint<T>> {
        let controller = match self.cc {
            Congestion::Timely => Builtin::default(),
            Congestion::None => Builtin::Unlimited,
        };
        Ok(Endpoint::with_controller(transport, config, controller)?)
    }
}

fn bytes(size: Size) -> usize {
    usize::try_from(size.bytes()).unwrap_or(usize::MAX)
}
