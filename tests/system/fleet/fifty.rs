//! A day's work on fifty sites, all done from the hub. At the sites only their own programs run,
//! which record, and receive commands and files.

use std::sync::atomic::Ordering::SeqCst;

use super::line::Line;
use super::*;
use crate::support::{assert_fails, readings};

const SITES: usize = 50;
const GATE: &str = "FIELD.GATE";
/// Behind the relay.
const FAR: &str = "FIELD.FAR";
/// On a line that keeps being cut.
const SHAKY: &str = "FIELD.SHAKY";
/// It has allowed the hub nothing.
const WARY: &str = "FIELD.WARY";

struct Fleet {
    hub: Node,
    far: Node,
    shaky: Node,
    shaky_line: std::sync::Arc<Line>,
    wary: Node,
    /// The other sites that are up, among them the relay.
    others: Vec<Node>,
    down: Vec<Node>,
}

impl Fleet {
    fn start() -> Self {
        let hub = start_hub(&["--route", "FIELD.FAR=FIELD.GATE"]);
        let gate = site_of(&hub, GATE, &[], &ADMIN);
        let forwarding = ["--set", "DESTINATION_SERVICE=HQ.HUB", "--set", "FORWARDING_INTERVAL=1d"];
        let far =
            site_of(&gate, FAR, &[&forwarding[..], &["--route", "*=FIELD.GATE"]].concat(), &ADMIN);
        let shaky = Node::start(SHAKY, &["--set", "RECONNECT_MAX=50ms"]);
        shaky.run(&["queue", "create", "q"]);
        let shaky_line = Line::to(&hub.address);
        pair_at(&hub, &shaky_line.address, &shaky, &ADMIN);
        let wary = site_of(&hub, WARY, &[], &[]);
        let well = |number| site_of(&hub, &format!("FIELD.WELL{number}"), &[], &ADMIN);
        let mut others: Vec<_> = (0..SITES - 4).map(well).chain([gate]).collect();
        eventually("every site reports", || {
            hub.status()["sites"].as_array().unwrap().len() == SITES
        });
        let mut down: Vec<_> = others.drain(..5).collect();
        down.iter_mut().for_each(Node::kill);
        for site in &down {
            await_site(&hub, site.name(), "connected", false);
        }
        Self { hub, far, shaky, shaky_line, wary, others, down }
    }

    fn find_a_dead_letter_and_send_it_again(&self) {
        let Self { hub, far, .. } = self;
        make_dead_letter(far, "stale");
        make_dead_letter(far, "order 17");
        await_site(hub, FAR, "dead_letters", 2);
        assert!(text(&hub.attempt(&["health"]).stdout).contains("dead letters at FIELD.FAR: 2"));
        let found = hub.objects(&["browse", DEAD_LETTERS, "--contains", "order", "--at", FAR]);
        run_at(hub, FAR, &["resend", "--expired", "--id", found[0]["id"].as_str().unwrap()]);
        assert_eq!(far.receive("q", 1), "order 17\n");
        await_site(hub, FAR, "dead_letters", 1);
    }

    fn change_a_forwarding_interval(&self) {
        let Self { hub, far, .. } = self;
        assert!(far.feed(&["history", "import", "-"], readings(0..3).as_bytes()).status.success());
        let samples = || hub.objects(&["history", "export"]).len();
        assert_eq!(samples(), 0);
        run_at(hub, FAR, &["config", "set", "FORWARDING_INTERVAL=100ms"]);
        eventually("the samples come by the new interval", || samples() == 6);
    }

    fn send_a_command_to_all_and_see_who_has_it(&mut self) {
        let id = self.hub.run(&["send", "FIELD.*/q", "report levels"]).trim().to_owned();
        for site in self.others.iter().chain([&self.far, &self.shaky]) {
            assert_eq!(site.receive("q", 1), "report levels\n");
        }
        let track = || self.hub.run(&["track", &id]);
        let expected = "50 destinations: 44 received, 1 arrived, 5 waiting";
        eventually(expected, || track().contains(expected));
        assert!(track().contains("FIELD.WELL0 is down"), "{}", track());
        assert_fails(at(&self.hub, "FIELD.WELL0", &["status"]), 1, "FIELD.WELL0 is down");

        self.down.iter_mut().for_each(Node::restart);
        for site in self.down.iter().chain([&self.wary]) {
            assert_eq!(site.receive("q", 1), "report levels\n");
        }
        let tracked = self.hub.run(&["track", &id, "--timeout", "120s"]);
        assert!(tracked.contains("50 destinations: 50 received"), "{tracked}");
    }

    fn deliver_a_file_through_cuts(&self) {
        let Self { hub, shaky, shaky_line, .. } = self;
        let mut image = vec![0; 60_000_000];
        fastrand::Rng::with_seed(1).fill(&mut image);
        let path = hub.beside("image.bin");
        std::fs::write(&path, &image).unwrap();
        shaky_line.cut_after_bytes.store(2_000_000, SeqCst);
        hub.run(&["file", "send", "FIELD.SHAKY/q", &path]);

        let into = shaky.beside("into");
        let received = shaky.run(&["file", "receive", "q", "--into", &into, "--timeout", "120s"]);
        assert!(std::fs::read(received.trim()).unwrap() == image);
        assert!(shaky_line.cuts.load(SeqCst) >= 30);
        assert_eq!(std::fs::read_dir(into).unwrap().count(), 1);
        assert_eq!(shaky.queue("q")["messages"], 0);
    }

    fn be_refused_by_a_site_that_has_allowed_nothing(&self) {
        let Self { hub, wary, .. } = self;
        make_dead_letter(wary, "kept");
        let changes: [&[&str]; 4] = [
            &["resend", "--expired"],
            &["discard", DEAD_LETTERS, "--reason", "expired"],
            &["config", "set", "FORWARDING_INTERVAL=100ms"],
            &["queue", "delete", "q"],
        ];
        for (before, change) in changes.into_iter().enumerate() {
            assert_fails(at(hub, WARY, change), 1, "FIELD.WARY has not allowed HQ.HUB");
            assert_eq!(count_lines(wary, &["refused HQ.HUB"]), before + 1, "{}", wary.log());
        }
        assert_eq!(wary.queue(DEAD_LETTERS)["messages"], 1);
        assert!(!wary.run(&["config", "show"]).contains("config set"));
    }
}

#[test]
fn fifty_paired_sites_are_run_from_the_hub_alone() {
    let mut fleet = Fleet::start();
    fleet.find_a_dead_letter_and_send_it_again();
    fleet.change_a_forwarding_interval();
    fleet.send_a_command_to_all_and_see_who_has_it();
    fleet.deliver_a_file_through_cuts();
    fleet.be_refused_by_a_site_that_has_allowed_nothing();
}
