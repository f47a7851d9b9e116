//! Getting into a real PostgreSQL server: libpq's URLs, and the manual's roles.

use std::sync::Arc;

use postroad_sql::Database;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, IsCa,
    KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};

use super::server;
use crate::history::HUB;
use crate::servers::Postgres;
use crate::support::{Node, eventually, readings, text};

fn open(url: &str) -> Result<postroad_sql::Postgres, String> {
    let url = url.parse().map_err(|error| format!("{error}"))?;
    postroad_sql::Postgres::open(&url, HUB, "store", Arc::default())
        .map_err(|error| error.to_string())
}

/// Each is a URL's parameters, and what its failure must say, or nothing if it must work.
#[track_caller]
fn check(base: &str, cases: &[(&str, &str)]) {
    for (parameters, cause) in cases {
        match open(&format!("{base}?{parameters}")) {
            Ok(mut database) => {
                assert_eq!(*cause, "", "{parameters} was let in");
                assert_eq!(database.rejected().unwrap(), 0);
            }
            Err(error) => {
                assert!(!cause.is_empty() && error.contains(cause), "{parameters}: {error}")
            }
        }
    }
}

/// A server that has the user `hub`, with these rules before the one that trusts `admin`.
fn restarted_with(mut server: Postgres, rules: &str) -> Postgres {
    server.sql("postgres", "CREATE USER hub SUPERUSER PASSWORD 's3:cret'");
    server.put("data/pg_hba.conf", &format!("host all admin 127.0.0.1/32 trust\n{rules}\n"));
    server.crash();
    server.start();
    server
}

#[test]
fn a_node_starts_and_loads_with_a_url_that_has_most_of_libpqs_parameters() {
    let server = restarted_with(server(), "host all hub 127.0.0.1/32 scram-sha-256");
    let passfile = server.put("passfile", &format!("127.0.0.1:{}:*:hub:s3\\:cret\n", server.port));
    let url = format!(
        "postgresql:///postgres?host=127.0.0.1&port={}&user=hub&passfile={}&target_session_attrs=primary\
         &client_encoding=LATIN1&fallback_application_name=fallback&options=-c%20geqo%3Doff&connect_timeout=60\
         &keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=60000\
         &require_auth=scram-sha-256&channel_binding=prefer&gssencmode=prefer&krbsrvname=postgres&gsslib=gssapi\
         &gssdelegation=0&sslmode=allow&sslcompression=0&sslsni=1&sslcertmode=allow&sslnegotiation=postgres\
         &ssl_min_protocol_version=TLSv1.2&ssl_max_protocol_version=TLSv1.3&requiressl=0&replication=off\
         &min_protocol_version=3.0&max_protocol_version=latest&load_balance_hosts=random&oauth_scope=",
        server.port,
        passfile.display()
    );
    let hub = Node::start(HUB, &["--set", &format!("HISTORY_DATABASE={url}")]);
    hub.import("time,Süd\n2024-01-01T00:00:00Z,1\n");
    assert!(hub.export(&[]).contains("Süd"));
    assert_eq!(server.sql("postgres", "SELECT point FROM postroad.history"), "Süd");
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'fallback'";
    assert_eq!(server.sql("postgres", sessions), "1");
}

#[test]
fn logging_in_obeys_the_password_file_the_service_require_auth_and_requirepeer() {
    let rules = "host postgres hub 127.0.0.1/32 scram-sha-256\nhost template1 hub 127.0.0.1/32 password\nlocal all hub trust";
    let server = restarted_with(server(), rules);
    let port = server.port;
    let folder = server.folder.path().display();
    server.put("right", "*:*:other:hub:wrong\n*:*:*:hub:s3\\:cret\n");
    let shared = server.put("shared", "*:*:*:hub:s3\\:cret\n");
    std::fs::set_permissions(shared, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    let service = "[other]\nport=1\n\n[history]\n# The hub.\npassword=s3:cret\nrequire_auth=md5\n";
    server.put("services", service);
    let by_service = format!("service=history&servicefile={folder}/services");
    check(
        &format!("postgres://hub@127.0.0.1:{port}/postgres"),
        &[
            (&format!("passfile={folder}/right"), ""),
            (&format!("passfile={folder}/shared"), "chmod 600"),
            (&format!("passfile={folder}/missing"), "password missing"),
            (&by_service, "is scram-sha-256, which require_auth"),
            (&format!("{by_service}&require_auth=!password,!none"), ""),
            ("password=s3:cret&dbname=template1&require_auth=scram-sha-256", "is password, which"),
            ("user=admin&require_auth=!none", "is none, which require_auth"),
            ("user=admin&channel_binding=require", "channel binding"),
            ("user=admin&ssl=true", "does not support TLS"),
        ],
    );
    let owner =
        std::process::Command::new("stat").args(["-c", "%U"]).arg(server.folder.path()).output();
    let owner = text(&owner.unwrap().stdout);
    check(
        &format!("postgres://hub@{}:{port}/postgres", folder.to_string().replace('/', "%2F")),
        &[
            (&format!("requirepeer={}&sslmode=verify-full", owner.trim()), ""),
            ("requirepeer=root", "not requirepeer's"),
        ],
    );
}

#[test]
fn a_standby_is_passed_over_for_the_primary() {
    let primary = server();
    let mut standby = server();
    standby.sql("postgres", "CHECKPOINT");
    standby.crash();
    standby.put("data/standby.signal", "");
    standby.start();
    let [first, second] = [standby.port, primary.port].map(|port| format!("127.0.0.1:{port}"));
    let works = ["primary", "read-write", "any", "prefer-standby"]
        .map(|value| format!("target_session_attrs={value}"));
    check(
        &format!("postgres://admin@{first},{second}/postgres"),
        &works.each_ref().map(|query| (&**query, "")),
    );
    check(&format!("postgres://admin@{first}/postgres"), &[(&works[0], "it is a standby")]);
    check(
        &format!("postgres://admin@{second}/postgres"),
        &[("target_session_attrs=standby", "not a standby")],
    );
}

#[test]
fn tls_obeys_revocations_versions_channel_binding_and_the_certificates_mode() {
    let server = server();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    server.put("data/root.crt", &authority.pem());
    for (name, serial) in [("server", 7_u64), ("hub", 8)] {
        let mut wanted = CertificateParams::new(["localhost".to_owned()]).unwrap();
        wanted.distinguished_name.push(rcgen::DnType::CommonName, name);
        wanted.serial_number = Some(serial.into());
        // With TLS 1.2 the server takes only keys on its own curve.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        server.put(&format!("data/{name}.crt"), &wanted.signed_by(&key, &authority).unwrap().pem());
        server.put(&format!("data/{name}.key"), &key.serialize_pem());
    }
    std::fs::create_dir(server.folder.path().join("lists")).unwrap();
    for (name, serial) in [("lists/0a1b2c3d.r0", 7_u64), ("others.crl", 9)] {
        let revoked = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: 1_u64.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        server.put(name, &list.signed_by(&authority).unwrap().pem().unwrap());
    }
    for setting in ["ssl = on", "ssl_ca_file = 'root.crt'", "ssl_max_protocol_version = 'TLSv1.2'"]
    {
        server.sql("postgres", &format!("ALTER SYSTEM SET {setting}"));
    }
    let rules = "hostssl postgres hub 127.0.0.1/32 scram-sha-256\nhostnossl template1 hub 127.0.0.1/32 scram-sha-256";
    let server = restarted_with(server, rules);
    let folder = server.folder.path().display();
    let trusting = format!("sslmode=verify-ca&sslrootcert={folder}/data/root.crt");
    let own = format!("sslcert={folder}/data/hub.crt&sslkey={folder}/data/hub.key");
    check(
        &format!("postgres://hub:s3%3Acret@127.0.0.1:{}/postgres", server.port),
        &[
            (&format!("{trusting}&channel_binding=require&sslsni=0"), ""),
            (&format!("{trusting}&sslcrl={folder}/others.crl"), ""),
            (
                &format!("{trusting}&sslcrl={folder}/others.crl&sslmode=verify-full"),
                "not valid for name",
            ),
            (&format!("{trusting}&sslcrl={folder}/lists/0a1b2c3d.r0"), "Revoked"),
            (&format!("{trusting}&sslcrldir={folder}/lists"), "Revoked"),
            (&format!("{trusting}&sslcrl={folder}/missing"), "cannot use"),
            ("sslmode=require&ssl_max_protocol_version=TLSv1.2", ""),
            ("sslmode=require&ssl_min_protocol_version=TLSv1.3", "TLS failed"),
            (&format!("{own}&sslcertmode=require&sslpassword=unused"), ""),
            ("sslcertmode=require", "sslcertmode=require"),
            ("dbname=template1&sslmode=allow", ""),
            ("dbname=template1&sslmode=require", "no pg_hba.conf entry"),
        ],
    );
}

/// The manual's block of SQL that holds this text.
fn from_the_manual(text: &str) -> &'static str {
    let blocks = include_str!("../../../docs/postgresql.md").split("```sql").skip(1);
    blocks.map(|block| block.split("```").next().unwrap()).find(|sql| sql.contains(text)).unwrap()
}

#[test]
fn the_manuals_grants_let_a_reader_only_read_and_a_second_hub_write() {
    let server = server();
    let statements = from_the_manual("CREATE DATABASE")
        .split(';')
        .filter(|statement| !statement.trim().is_empty());
    statements.for_each(|statement| drop(server.sql("postgres", statement)));
    let start = |name: &str, user: &str| {
        let mut hub = Node::new(name, &[]);
        let url = format!("postgres://{user}:change%20me@127.0.0.1:{}/history", server.port);
        hub.configure(&format!("HISTORY_DATABASE = '{url}'"));
        hub.import(&readings(0..10));
        hub.export(&[]).lines().count() - 1
    };
    assert_eq!(start(HUB, "hub"), 20);
    server.sql("history", from_the_manual("USER grafana"));
    server.sql("history", from_the_manual("USER hub2"));
    assert_eq!(start("HQ.OTHER", "hub2"), 40);

    // A table is added as a later version of Postroad would add it.
    server.sql("history", "SET ROLE hub; CREATE TABLE postroad.later (id integer)");
    let reading =
        "SELECT count(*) FROM postroad.later UNION ALL SELECT count(*) FROM postroad.history";
    assert_eq!(server.sql("history", &format!("SET ROLE grafana; {reading}")), "0\n40");
    let writable = "SELECT count(*) FROM pg_class WHERE relnamespace = 'postroad'::regnamespace
        AND relkind IN ('r', 'v') AND has_table_privilege('grafana', oid, 'INSERT, UPDATE, DELETE, TRUNCATE')";
    assert_eq!(server.sql("history", writable), "0");
}

#[test]
fn a_sample_that_the_server_refuses_with_any_error_of_its_own_blocks_nothing() {
    let server = server();
    let hub = Node::start(HUB, &["--set", &format!("HISTORY_DATABASE={}", server.url("postgres"))]);
    hub.export(&[]);
    // Each sample's text is the error to raise.
    let trigger = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.text LIKE 'E%' THEN RAISE 'refused with %', NEW.text USING ERRCODE = substr(NEW.text, 2); END IF;
            RETURN NEW; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON postroad.samples FOR EACH ROW EXECUTE FUNCTION refuse()";
    server.sql("postgres", trigger);
    let sample = |code: &str| format!("time,old {code}\n2001-01-01T00:00:00Z,E{code}\n");
    // TimescaleDB raises the first two for compressed chunks.
    let codes = ["53400", "0A000", "55000", "P0004", "U0001"];
    for (round, code) in codes.into_iter().enumerate() {
        hub.import(&sample(code));
        hub.import(&readings(round * 100..(round + 1) * 100));
    }
    let count = || server.sql("postgres", "SELECT count(*) FROM postroad.history");
    let letters = || hub.objects(&["browse", "system$;deadletter"]).len();
    eventually("the rest are loaded", || count() == "1000" && letters() == codes.len());

    // A full disk is not the sample's fault, so that one waits.
    hub.import(&sample("53100"));
    eventually("status says why", || hub.status()["database_error"].to_string().contains("53100"));
    server.sql("postgres", "DROP TRIGGER refuse ON postroad.samples");
    eventually("it is loaded", || count() == "1001");
    assert_eq!(letters(), codes.len());
}

#[test]
fn an_old_sample_that_the_server_will_not_delete_stops_neither_loading_nor_retention() {
    let server = server();
    let mut hub =
        Node::start(HUB, &["--set", &format!("HISTORY_DATABASE={}", server.url("postgres"))]);
    hub.import("time,frozen,thawed\n2001-01-01T00:00:00Z,1,2\n");
    hub.export(&[]);
    let trigger = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF OLD.value = 1 THEN RAISE 'decompression limit' USING ERRCODE = '53400'; END IF;
            RETURN OLD; END $$;
        CREATE TRIGGER refuse BEFORE DELETE ON postroad.samples FOR EACH ROW EXECUTE FUNCTION refuse()";
    server.sql("postgres", trigger);
    hub.arguments.extend(["--set".to_owned(), "HISTORY_RETENTION=30d".to_owned()]);
    hub.restart();
    hub.import(&format!("time,new\n{},3\n", jiff::Timestamp::now()));
    let points = "SELECT string_agg(point, ' ' ORDER BY point) FROM postroad.history";
    eventually("only that one stays", || server.sql("postgres", points) == "frozen new");
    eventually("the log says why", || hub.log().contains("will not delete some old samples"));
    assert!(hub.status()["database_error"].is_null());
}
