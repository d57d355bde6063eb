//! The demo's two systems: what they hold at the start, what goes wrong with them, and what people do in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::sandbox::{Company, Fields, Mishap, Person, Request, Sandboxes};

const COMPANIES: u64 = 500;
const PEOPLE: u64 = 3000;
/// Of every ten records, this many start in Salesforce alone and as many in Reltio alone. The rest are in both.
const ALONE_IN_TEN: u64 = 4;
const REFUSED_TITLE: &str = "Chief Vibes Officer";
const TITLES: [&str; 4] = ["Director", "Team Lead", "Vice President", "Senior Buyer"];

pub const SETTINGS: &str = r#"poll = "500ms"
look_back = "10s"
retry.call.delay = "25ms"
retry.transaction.period = "500ms""#;

pub struct Stage {
    pub systems: Sandboxes,
    locks: Arc<AtomicU64>,
    chance: fastrand::Rng,
    /// Each pair's Salesforce id and Reltio id, for the people who began in both.
    known_to_both: Vec<(String, String)>,
    newcomers: u64,
}

fn weather(seed: u64) -> impl FnMut(&Request) -> Option<Mishap> + Send {
    let (mut chance, mut calls) = (fastrand::Rng::with_seed(seed), 0);
    move |request| {
        calls += 1;
        match chance.u8(..100) {
            _ if calls % 60 == 0 => Some(Mishap::ExpireTokens),
            0..3 => Some(Mishap::Refuse(503)),
            3..6 if request.is_write => Some(Mishap::LoseReply),
            _ => None,
        }
    }
}

impl Stage {
    pub async fn set() -> std::io::Result<Self> {
        let systems = Sandboxes::start().await?;
        let mut stage = Self {
            systems,
            locks: Arc::default(),
            chance: fastrand::Rng::with_seed(7),
            known_to_both: Vec::new(),
            newcomers: 0,
        };
        stage.populate();
        stage.set_title_rule(true);
        stage.systems.crm.set_weather(weather(1));
        stage.systems.mdm.set_weather(weather(2));
        stage.systems.crm.set_latency(Duration::from_millis(20));
        stage.systems.mdm.set_latency(Duration::from_millis(20));
        stage.systems.mdm.lock().index_lag = Duration::from_millis(200);
        Ok(stage)
    }

    fn populate(&mut self) {
        let (mut crm, mut mdm) = (self.systems.crm.lock(), self.systems.mdm.lock());
        (crm.backdate, mdm.backdate) = (Duration::from_secs(86_400), Duration::from_secs(86_400));
        let in_crm = |number: u64| number % 10 < 10 - ALONE_IN_TEN;
        let in_mdm = |number: u64| number % 10 >= ALONE_IN_TEN;
        let mut employers = Vec::new();
        for (number, company) in (0..COMPANIES).map(|number| (number, Company::numbered(number))) {
            let account = in_crm(number).then(|| crm.add("Account", &company.as_account()));
            employers.push((account, in_mdm(number).then(|| mdm.add("Organization", &company.as_organization()))));
        }
        for (number, person) in (0..PEOPLE).map(|number| (number, Person::numbered(number))) {
            let (account, organization) = &employers[(number % COMPANIES) as usize];
            let contact =
                account.as_ref().map(|id| crm.add("Contact", &[person.as_contact(), vec![("AccountId", id)]].concat()));
            let individual = organization
                .as_ref()
                .map(|id| mdm.add("Individual", &[person.as_individual(), vec![("EmployerId", id)]].concat()));
            self.known_to_both.extend(contact.zip(individual));
        }
        mdm.add("Individual", &[("FirstName", "Remy"), ("LastName", "Okafor"), ("Title", REFUSED_TITLE)]);
        (crm.backdate, mdm.backdate) = Default::default();
    }

    /// Rows lock now and then, whether or not the org's rule about titles is on.
    pub fn set_title_rule(&self, is_on: bool) {
        let (locks, mut chance) = (self.locks.clone(), fastrand::Rng::with_seed(3));
        self.systems.crm.lock().rule = Some(Box::new(move |row: &Fields| {
            if is_on && row.get("Title").is_some_and(|title| title == REFUSED_TITLE) {
                return Some(("FIELD_CUSTOM_VALIDATION_EXCEPTION", "Title must be an approved job title".into()));
            }
            let is_locked = chance.u8(..100) == 0;
            locks.fetch_add(is_locked.into(), Ordering::Relaxed);
            is_locked.then(|| ("UNABLE_TO_LOCK_ROW", "unable to obtain exclusive access to this record".into()))
        }));
    }

    pub fn rows_locked(&self) -> u64 {
        self.locks.load(Ordering::Relaxed)
    }

    /// Accounts and contacts, and organisations and individuals.
    pub fn sizes(&self) -> [usize; 2] {
        let (crm, mdm) = (self.systems.crm.lock(), self.systems.mdm.lock());
        [crm.count("Account") + crm.count("Contact"), mdm.count("Organization") + mdm.count("Individual")]
    }

    /// Changes one person's title in Salesforce, or phone in Reltio.
    pub fn edit_someone(&mut self) {
        let (contact, individual) = &self.known_to_both[self.chance.usize(1..self.known_to_both.len())];
        if self.chance.bool() {
            self.systems.crm.lock().edit(contact, &[("Title", TITLES[self.chance.usize(..TITLES.len())])]);
        } else {
            self.systems.mdm.lock().edit(individual, &[("Phone[Work]", &Person::numbered(self.chance.u64(..)).phone)]);
        }
    }

    /// Two people change the same field of one person at once. Gives that person's Salesforce id.
    pub fn edit_on_both_sides(&self) -> String {
        let (contact, individual) = &self.known_to_both[0];
        let (mut crm, mut mdm) = (self.systems.crm.lock(), self.systems.mdm.lock());
        crm.edit(contact, &[("Department", "Legal")]);
        mdm.edit(individual, &[("Department", "Compliance")]);
        contact.clone()
    }

    /// Someone whom Salesforce will refuse until its rule is lifted.
    pub fn add_a_reject(&mut self) {
        self.newcomers += 1;
        let person = Person { title: REFUSED_TITLE, ..Person::numbered(PEOPLE + self.newcomers) };
        self.systems.mdm.lock().add("Individual", &person.as_individual());
    }
}
