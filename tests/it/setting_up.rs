//! `init`, `check`, the JSON Schema, and reaching a server through a private CA and a proxy.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::{ServerConfig, pki_types::PrivateKeyDer};

use crate::shop::{BY_STAMP, Shop};
use crate::world::{World, text};

#[tokio::test]
async fn a_drafted_profile_passes_its_check_and_syncs() {
    let mut world = World::new().await;
    let unset = world.cli(&["init", "new-co"]).await;
    assert!(unset.code == 2 && unset.stderr.contains("NEW_CO_SF_URL") && !world.path("profiles/new-co.toml").exists());
    world.profile.truncate(world.profile.find("[syncs").unwrap());
    world.succeed(&["init", "acme"]).await;
    world.profile = std::fs::read_to_string(world.path("profiles/acme.toml")).unwrap();
    for line in [
        r#"match = [["Email"]]"#,
        r#"{ left = "Birthdate", right = "DoB" }"#,
        r#"# { left = "AccountId", right = "" },   an id"#,
    ] {
        assert!(world.profile.contains(line), "{}", world.profile);
    }
    assert_eq!(world.cli(&["init", "acme"]).await.code, 2, "nothing is drafted twice");
    let checked = world.report(&["check"]).await;
    let fixes: Vec<String> = checked["findings"].as_array().unwrap().iter().map(|it| text(&it["fix"])).collect();
    assert_eq!(fixes, ["set a longer `poll`"], "ten polls a second would spend the allowance");
    assert_eq!(checked["costs"][0]["idle_calls"], 2 * (864_000 + 2 * 86_400 + 24));
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    world.sync().await;
    assert_eq!(world.counts(), [1, 1]);
}

#[tokio::test]
async fn a_draft_with_no_match_key_warns_of_duplicates_and_one_with_a_key_does_not() {
    for (left, right, warns) in [("Account", "Individual", true), ("Contact", "Individual", false)] {
        let mut world = World::new().await;
        world.profile.truncate(world.profile.find("[syncs").unwrap());
        let told = world.succeed(&["init", "acme", "--left", left, "--right", right]).await;
        assert_eq!(told.contains("give it a `match`"), warns, "{told}");
    }
}

#[tokio::test]
async fn check_lists_every_misfit_with_a_fix_and_run_writes_nothing() {
    let mut world = World::new().await;
    world.replace(r#"{ left = "LastName", right = "LastName" },"#, "");
    world.map(r#"{ left = "Birthdate", right = "DoNotCall" }"#);
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    assert!(world.cli(&["run", "--once"]).await.stdout.contains("SCHEMA_MISMATCH"));
    world.map(r#"{ left = "Titel", right = "Role" }, { left = "SystemModstamp", right = "LastSeen" }"#);
    let findings = world.report(&["check"]).await["findings"].as_array().unwrap().clone();
    let told: Vec<String> =
        findings.iter().map(|it| format!("{}: {}", text(&it["level"]), text(&it["problem"]))).collect();
    for expected in [
        "error: Contact has no field Titel that this user can see; did you mean `Title`?",
        "error: SystemModstamp is read-only",
        "error: Birthdate holds a date, and DoNotCall takes true or false",
        "warning: a new Contact needs LastName, which is not mapped",
    ] {
        assert!(told.iter().any(|it| it == expected), "{told:?}");
    }
    assert!(findings.iter().all(|it| it["fix"] != ""));
    world.replace("Reltio_Id__c", "MobilePhone");
    world.profile = world.profile.replace("not-a-real-one\", token_url", "wrong\", token_url");
    let ran = world.cli(&["check"]).await;
    assert!(
        ran.code == 1
            && ran.stdout.contains("must be an External ID and Unique")
            && ran.stdout.contains("LOGIN_REFUSED"),
        "{ran:?}"
    );
    assert_eq!(world.sent(), [0, 0]);
}

#[test]
fn the_schema_takes_every_shipped_profile_and_refuses_a_wrong_key() {
    let schema = jsonschema::validator_for(&tandem_sync::profile::json_schema()).unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("profiles");
    let folders = ["", "examples", "kinto", "gitea"]
        .map(|folder| tandem_sync::profile::tenant_files(&root.join(folder)).unwrap());
    for (_, path) in folders.concat() {
        let text = std::fs::read_to_string(&path).unwrap();
        let errors = |text: &str| {
            schema.iter_errors(&toml::from_str(text).unwrap()).map(|it| it.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(errors(&text), [""; 0], "{}", path.display());
        assert_eq!(errors(&text.replacen("\nmatch", "\nmatches", 1)).len(), 1);
    }
}

/// Gives its port, and a count of its connections. It is a TLS front for `port`, or else a proxy.
async fn relay(front: Option<(Arc<ServerConfig>, u16)>) -> (u16, Arc<AtomicUsize>) {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let given = (listener.local_addr().unwrap().port(), count.clone());
    let serve = async move |stream: TcpStream, front: Option<(Arc<ServerConfig>, u16)>| {
        if let Some((tls, port)) = front {
            let mut plain = tokio_rustls::TlsAcceptor::from(tls).accept(stream).await?;
            return copy_bidirectional(&mut plain, &mut TcpStream::connect(("127.0.0.1", port)).await?).await;
        }
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > 2 {}
        assert!(head.to_lowercase().contains("proxy-authorization: basic"));
        let port: u16 = head.split([' ', ':']).nth(2).unwrap().parse().unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut stream, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(serve(stream, front.clone()));
        }
    });
    given
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_named_and_a_proxy_carries_the_calls() {
    let (mut world, shop) = Shop::beside_crm(BY_STAMP).await;
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let own = rcgen::CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let tls =
        ServerConfig::builder_with_provider(Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![own.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap();
    let ((port, _), (proxy, proxied)) =
        (relay(Some((Arc::new(tls), shop.server.address().port()))).await, relay(None).await);
    std::fs::write(world.path("ca.pem"), authority.pem()).unwrap();
    world.replace(&shop.server.uri(), &format!("https://localhost:{port}"));
    assert!(world.cli(&["check"]).await.stdout.contains("NOT_CONNECTED"));

    let proxy = format!("http://ann:pw@127.0.0.1:{proxy}");
    let plain = world.profile.clone();
    world.replace("kind = \"rest\"", &format!("kind = \"rest\"\nca = {{ file = \"ca.pem\" }}\nproxy = \"{proxy}\""));
    world.succeed(&["check"]).await;
    let by_profile = proxied.load(Ordering::SeqCst);
    world.profile = plain;
    world.env.extend([("SSL_CERT_FILE", "ca.pem".into()), ("HTTPS_PROXY", proxy)]);
    world.succeed(&["check"]).await;
    assert!(by_profile > 0 && proxied.load(Ordering::SeqCst) > by_profile);
}
