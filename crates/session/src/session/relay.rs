//! Stands in for a controller that the host keeps, and lends to its session at each step.

use carousel_wheel::Rate;
use rtt_clock::Nanos;

use crate::congestion::{Controller, Feedback, Path};

/// The controller of a lone session's connection. It holds what the connection has told it until
/// that is [passed on](Self::pass_on), and answers with what it last [read](Self::read).
///
/// One step of a connection tells its controller one thing at most, and perhaps then of a new path.
#[derive(Clone, Debug, Default)]
pub(super) struct Relay {
    news: Option<News>,
    new_path: Option<Path>,
    window: u32,
    rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug)]
enum News {
    Start(Path),
    Feedback(Feedback),
    Idle(Nanos),
}

impl Relay {
    /// Call it after each step that may have told the controller something.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn pass_on(&mut self, controller: &mut impl Controller) {
        match self.news.take() {
            Some(News::Start(path)) => controller.on_start(&path),
            Some(News::Feedback(feedback)) => controller.on_feedback(&feedback),
            Some(News::Idle(idle)) => controller.on_idle(idle),
            None => {}
        }
        if let Some(path) = self.new_path.take() {
            controller.on_path_change(&path);
        }
    }

    /// Call it before each step that sends.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn read(&mut self, controller: &impl Controller) {
        (self.window, self.rate) = (controller.window(), controller.rate());
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn hold(&mut self, news: News) {
        debug_assert!(self.news.is_none(), "{:?} was never passed on", self.news);
        self.news = Some(news);
    }
}

impl Controller for Relay {
    fn on_start(&mut self, path: &Path) {
        self.hold(News::Start(*path));
    }

    #[inline]
    fn on_feedback(&mut self, feedback: &Feedback) {
        self.hold(News::Feedback(*feedback));
    }

    fn on_idle(&mut self, idle: Nanos) {
        self.hold(News::Idle(idle));
    }

    fn on_path_change(&mut self, path: &Path) {
        self.new_path = Some(*path);
    }

    #[inline]
    fn window(&self) -> u32 {
        self.window
    }

    #[inline]
    fn rate(&self) -> Option<Rate> {
        self.rate
    }
}
