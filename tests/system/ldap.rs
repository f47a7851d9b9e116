//! The bridge, against OpenLDAP.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::servers::free_port;
use crate::support::{Node, Running, assert_fails, eventually, postroad, text};

const BASE: &str = "dc=example,dc=com";
/// Not the server's administrator, to whom no size limit applies.
const BRIDGE: &str = "cn=bridge,dc=example,dc=com";

struct Slapd {
    folder: tempfile::TempDir,
    address: String,
    process: Option<Running>,
}

fn pipe(command: &mut Command, input: &str) -> String {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let input = input.to_owned();
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
    text(&output.stdout)
}

impl Slapd {
    /// Starts a server that gives at most 250 entries at once, unless they are asked for in pages.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        ["config", "data"]
            .iter()
            .for_each(|name| std::fs::create_dir(folder.path().join(name)).unwrap());
        std::fs::write(folder.path().join("password"), "secret\r\n").unwrap();
        let schema = text(&postroad(&["directory", "ldap-schema"]).output().unwrap().stdout);
        let config = format!(
            "dn: cn=config\nobjectClass: olcGlobal\ncn: config\n\n\
             dn: cn=module,cn=config\nobjectClass: olcModuleList\nolcModuleLoad: back_mdb\n\n\
             dn: cn=schema,cn=config\nobjectClass: olcSchemaConfig\ncn: schema\n\n\
             include: file:///etc/ldap/schema/core.ldif\n\n{schema}\n\
             dn: olcDatabase=config,cn=config\nobjectClass: olcDatabaseConfig\nolcDatabase: config\n\
             olcAccess: to * by dn.exact={BRIDGE} manage\n\n\
             dn: olcDatabase=mdb,cn=config\nobjectClass: olcMdbConfig\nolcDatabase: mdb\nolcSuffix: {BASE}\n\
             olcDbDirectory: {}/data\nolcAccess: to * by users write by * auth\n\
             olcSizeLimit: size.soft=250 size.hard=250 size.prtotal=unlimited\n",
            folder.path().display()
        );
        let data = format!(
            "dn: {BASE}\nobjectClass: dcObject\nobjectClass: organization\no: Example\ndc: example\n\n\
             dn: {BRIDGE}\nobjectClass: person\ncn: bridge\nsn: bridge\nuserPassword: secret\n"
        );
        for (database, ldif) in [("0", config), ("1", data)] {
            pipe(
                Command::new("slapadd")
                    .args(["-n", database, "-F"])
                    .arg(folder.path().join("config")),
                &ldif,
            );
        }
        let address = format!("127.0.0.1:{}", free_port());
        let mut slapd = Self { folder, address, process: None };
        slapd.start();
        slapd
    }

    fn url(&self) -> String {
        format!("ldap://{}", self.address)
    }

    fn start(&mut self) {
        let mut command = Command::new("slapd");
        command.args(["-d", "0", "-h", &self.url(), "-F"]).arg(self.folder.path().join("config"));
        self.process = Some(Running(command.spawn().unwrap()));
        eventually("slapd listens", || TcpStream::connect(&self.address).is_ok());
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.args(["-x", "-H", &self.url(), "-D", BRIDGE, "-w", "secret"]);
        command
    }

    fn apply(&self, ldif: &str) {
        pipe(self.tool("ldapmodify").arg("-a"), ldif);
    }

    /// Puts a rule before the one that lets the bridge do all, or with `None` leaves only that one.
    fn restrict(&self, rule: Option<&str>) {
        let first = rule.map_or(String::new(), |rule| format!("olcAccess: {rule}\n"));
        self.apply(&format!(
            "dn: olcDatabase={{1}}mdb,cn=config\nchangetype: modify\nreplace: olcAccess\n\
             {first}olcAccess: to * by users write by * auth\n"
        ));
    }

    fn search(&self, filter: &str) -> String {
        let options = [
            "-LLL",
            "-o",
            "ldif-wrap=no",
            "-E",
            "pr=200/noprompt",
            "-b",
            BASE,
            filter,
            "*",
            "entryCSN",
        ];
        pipe(self.tool("ldapsearch").args(options), "")
    }

    fn has(&self, filter: &str) -> bool {
        self.search(filter).contains("dn:")
    }

    /// When each entry was last written.
    fn versions(&self) -> Vec<String> {
        self.search("(objectClass=*)")
            .lines()
            .filter(|line| line.starts_with("entryCSN"))
            .map(str::to_owned)
            .collect()
    }

    fn settings(&self) -> [String; 4] {
        let password = self.folder.path().join("password");
        [
            format!("LDAP_URL={}", self.url()),
            format!("LDAP_BASE={BASE}"),
            format!("LDAP_BIND_DN={BRIDGE}"),
            format!("LDAP_PASSWORD_FILE={}", password.display()),
        ]
    }

    fn pec(&self) -> Node {
        let settings = self.settings();
        let flags: Vec<_> = settings.iter().flat_map(|setting| ["--set", setting]).collect();
        Node::in_directory("HQ.PEC", "pec", None, &flags)
    }
}

fn user(name: &str) -> String {
    format!("dn: cn={name},ou=users,{BASE}\nobjectClass: postroadUser\ncn: {name}\n\n")
}

fn has_problem(node: &Node) -> bool {
    node.status()["directory"]["problems"] != serde_json::json!([])
}

#[test]
fn the_bridge_keeps_ldap_and_the_other_sites_in_step_both_ways() {
    let mut slapd = Slapd::new();
    let mut pec = slapd.pec();
    let east = Node::in_directory("EAST.PSC", "psc", Some(&pec), &[]);
    let odd = r#"#O'Neil, Zoë (ops) +1 *"x" \ <a>;="#;
    eventually("the site is enrolled", || pec.object("EAST.PSC").is_some());
    east.run(&["user", "create", odd, "--email", "zoe@example.com"]);
    assert_fails(east.attempt(&["directory", "move-to-ldap", "EAST"]), 1, "must be moved first");
    east.run(&["directory", "move-to-ldap"]);
    eventually("LDAP has the enterprise", || slapd.has("(postroadMail=zoe@example.com)"));
    assert_fails(east.attempt(&["user", "create", "eve"]), 1, "edited there");

    // More than the server gives without paging.
    slapd.apply(&(0..600).map(|number| user(&format!("user{number}"))).collect::<String>());
    east.run(&["queue", "create", "orders (a+b, #1)", "--public", "--label", "first"]);
    eventually("the site has LDAP's users", || {
        east.directory().iter().filter(|object| object["kind"] == "user").count() == 601
    });
    eventually("LDAP has the site's queue", || {
        slapd.has("(&(objectClass=postroadQueue)(description=first))")
    });

    slapd.process = None;
    east.run(&["queue", "delete", "orders (a+b, #1)"]);
    east.run(&["queue", "create", "stock", "--public"]);
    eventually("status says that LDAP is away", || {
        pec.run(&["status"]).contains("LDAP: cannot reach")
    });
    pec.kill();
    slapd.start();
    slapd.apply(&format!("dn: cn=user7,ou=users,{BASE}\nchangetype: delete\n\n{}", user("late")));
    pec.restart();
    eventually("both have caught up", || {
        east.object("late").is_some()
            && east.object("user7").is_none()
            && slapd.has("(cn=EAST.PSC/stock)")
            && !slapd.has("(description=first)")
    });

    east.run(&["directory", "move-to-ldap", "east"]);
    eventually("the PEC owns the site", || east.object("stock").unwrap()["owner"] == "HQ.PEC");
    east.run(&["queue", "create", "after", "--public"]);
    eventually("its nodes still register", || slapd.has("(cn=EAST.PSC/after)"));
    slapd.apply(&format!("dn: cn=EAST.PSC/stock,ou=EAST,ou=resources,{BASE}\nchangetype: modify\nadd: description\ndescription: edited\n"));
    eventually("the edit comes back", || {
        east.object("stock").unwrap()["properties"]["label"] == "edited"
    });

    // A further edit makes one change, and after it the bridge has done several rounds.
    let number = || {
        pec.status()["directory"]["partitions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|partition| partition["number"].as_u64().unwrap())
            .sum::<u64>()
    };
    let before = number();
    slapd.apply(&user("last"));
    let versions = slapd.versions();
    eventually("it arrives", || east.object("last").is_some());
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!((number(), slapd.versions()), (before + 1, versions), "something echoed");
    assert!(east.object(odd).is_some() && !has_problem(&pec), "{}", pec.run(&["status"]));
}

#[test]
fn the_bridge_is_started_changed_and_stopped_while_the_node_runs() {
    let slapd = Slapd::new();
    let pec = Node::in_directory("HQ.PEC", "pec", None, &[]);
    pec.run(&["user", "create", "ada"]);
    assert!(
        pec.command(&["config", "set"]).args(slapd.settings()).output().unwrap().status.success()
    );
    pec.run(&["directory", "move-to-ldap"]);
    eventually("LDAP has the user", || slapd.has("(cn=ada)"));

    pec.run(&["config", "set", "LDAP_PASSWORD_FILE=missing"]);
    eventually("the file is missed", || pec.log().contains("LDAP: cannot read"));
    pec.run(&["config", "set", "LDAP_URL=off"]);
    eventually("the bridge has gone", || {
        !pec.status()["directory"].to_string().contains("missing")
    });
}

#[test]
fn what_either_side_refuses_holds_up_nothing_else_and_is_not_left_pending() {
    let slapd = Slapd::new();
    let pec = slapd.pec();
    // To LDAP these two are one name.
    ["Ann Lee", "Ann  Lee", "bob"].iter().for_each(|name| _ = pec.run(&["user", "create", name]));
    pec.run(&["queue", "create", "q", "--public"]);
    pec.run(&["directory", "move-to-ldap"]);
    pec.run(&["directory", "move-to-ldap", "HQ"]);
    eventually("status names the clash", || pec.run(&["status"]).contains("cannot add cn=Ann"));
    slapd.apply(&user("carol"));
    eventually("other edits come in", || {
        pec.object("carol").is_some() && slapd.has("(cn=HQ.PEC/q)")
    });
    slapd.apply(&format!(
        "dn: cn=HQ,ou=sites,{BASE}\nchangetype: delete\n\ndn: cn=bob,ou=users,{BASE}\nchangetype: delete\n\n\
         dn: cn=HQ.PEC/q,ou=HQ,ou=resources,{BASE}\nchangetype: modrdn\nnewrdn: cn=HQ.PEC/z\ndeleteoldrdn: 1\n"
    ));
    eventually("the site and the queue are put back", || {
        slapd.has("(cn=HQ)") && slapd.has("(cn=HQ.PEC/q)") && pec.object("bob").is_none()
    });
    let deleted =
        ["Ann Lee", "Ann  Lee"].map(|name| pec.attempt(&["user", "delete", name]).status.success());
    assert!(deleted[0] != deleted[1], "only the one that LDAP refused is deleted here");
    eventually("all is well", || !has_problem(&pec));
    assert!(pec.object("q").is_some() && !slapd.has("(cn=HQ.PEC/z)"));
}

#[test]
fn a_server_that_has_lost_its_entries_is_filled_again_and_a_wrong_password_is_named() {
    let slapd = Slapd::new();
    let pec = slapd.pec();
    pec.run(&["user", "create", "ada"]);
    pec.run(&["directory", "move-to-ldap"]);
    eventually("LDAP has the user", || slapd.has("(cn=ada)"));
    let password = slapd.folder.path().join("password");
    std::fs::write(&password, "not-this").unwrap();
    eventually("status names the cause", || pec.run(&["status"]).contains("cannot bind as"));
    pipe(slapd.tool("ldapdelete").args(["-r", &format!("ou=users,{BASE}")]), "");
    std::fs::write(&password, "secret").unwrap();
    eventually("it is filled again", || slapd.has("(cn=ada)") && !has_problem(&pec));
    assert!(pec.object("ada").is_some() && !pec.log().contains("not-this"));
}

/// A PEC whose users have been moved to LDAP, and their tokens.
fn moved_users(slapd: &Slapd, names: &[&str]) -> (Node, Vec<String>) {
    let pec = slapd.pec();
    pec.run(&["queue", "create", "q"]);
    let create = |name: &&str| pec.run(&["user", "create", name, "--allow", "send:q"]);
    let tokens = names.iter().map(create).collect();
    pec.run(&["directory", "move-to-ldap"]);
    eventually("LDAP has the users", || {
        names.iter().all(|name| slapd.has(&format!("(cn={name})")))
    });
    // Once an edit has come back, the move is complete.
    slapd.apply(&user("marker"));
    eventually("edits come in", || pec.object("marker").is_some());
    (pec, tokens)
}

fn may_send(node: &Node, token: &str) -> bool {
    node.command(&["send", "q", "x"])
        .env("POSTROAD_TOKEN", token)
        .output()
        .unwrap()
        .status
        .success()
}

#[test]
fn users_or_permissions_that_an_access_rule_hides_are_held_and_reported() {
    let slapd = Slapd::new();
    let (pec, tokens) = moved_users(&slapd, &["ada", "bob", "cy"]);
    for (rule, report) in [
        (format!("to dn.children=ou=users,{BASE} by * none"), "4 of 4 users have vanished"),
        ("to attrs=postroadAllow by * none".to_owned(), "3 of 4 users have vanished or lost"),
    ] {
        slapd.restrict(Some(&rule));
        eventually("status reports it", || pec.run(&["status"]).contains(report));
        assert!(
            pec.log().contains(report) && pec.status()["warnings"].to_string().contains(report)
        );
        assert!(tokens.iter().all(|token| may_send(&pec, token)));
        slapd.restrict(None);
        eventually("all is well", || !has_problem(&pec));
        assert!(tokens.iter().all(|token| may_send(&pec, token)));
    }
}

#[test]
fn many_deletes_are_done_once_the_owner_accepts_them() {
    let slapd = Slapd::new();
    let (pec, tokens) = moved_users(&slapd, &["ada", "bob", "cy"]);
    assert_fails(pec.attempt(&["directory", "accept-deletes"]), 1, "no deletes are held");
    let rule = format!("to dn.regex=^cn=(ada|bob),ou=users,{BASE}$ by * none");
    slapd.restrict(Some(&rule));
    eventually("they are held", || pec.run(&["status"]).contains("2 of 4 users"));
    pec.run(&["directory", "accept-deletes"]);
    eventually("they are deleted", || pec.object("ada").is_none() && !has_problem(&pec));
    assert_eq!(
        Vec::from_iter(tokens.iter().map(|token| may_send(&pec, token))),
        [false, false, true]
    );
    assert!(pec.log().contains(r#"LDAP no longer has the user "bob""#));

    // The acceptance was for that one time.
    slapd.restrict(None);
    eventually("they are back", || tokens.iter().all(|token| may_send(&pec, token)));
    slapd.restrict(Some(&rule));
    eventually("they are held again", || pec.run(&["status"]).contains("2 of 4 users"));
}

#[test]
fn a_user_who_comes_back_keeps_their_token_unless_it_was_deleted_by_command_or_has_lapsed() {
    let slapd = Slapd::new();
    let (mut pec, tokens) = moved_users(&slapd, &["ada", "bob", "cy"]);
    let leave = |pec: &Node, name: &str| {
        slapd.apply(&format!("dn: cn={name},ou=users,{BASE}\nchangetype: delete\n"));
        eventually("the user is deleted", || pec.object(name).is_none());
    };
    let come_back = |pec: &Node, name: &str| {
        slapd.apply(&format!("{}\npostroadAllow: send:q\n", user(name).trim_end()));
        eventually("the user is back", || pec.object(name).is_some());
    };
    leave(&pec, "ada");
    assert!(!may_send(&pec, &tokens[0]));
    pec.restart();
    come_back(&pec, "ada");
    assert!(may_send(&pec, &tokens[0]));

    leave(&pec, "bob");
    pec.run(&["user", "delete", "bob"]);
    come_back(&pec, "bob");
    assert!(!may_send(&pec, &tokens[1]));

    pec.arguments.extend(["--set".to_owned(), "KEEP_DELETES=1s".to_owned()]);
    pec.restart();
    leave(&pec, "cy");
    std::thread::sleep(std::time::Duration::from_secs(2));
    come_back(&pec, "cy");
    assert!(!may_send(&pec, &tokens[2]));
}
