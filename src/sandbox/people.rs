//! Made-up people and companies. The same number always gives the same one.

const FIRST_NAMES: &[&str] = &[
    "Aiko", "Amara", "Björn", "Chloé", "Dmitri", "Elena", "Farid", "Grace", "Hiroshi", "Ingrid", "José", "Kwame",
    "Leila", "Mateo", "Nadia", "Oisín", "Priya", "Quentin", "Rosa", "Søren", "Tariq", "Uma", "Wei", "Zoë",
];
const LAST_NAMES: &[&str] = &[
    "Abara",
    "Bergström",
    "Castillo",
    "D'Souza",
    "Eze",
    "Fischer",
    "García",
    "Haddad",
    "Ivanova",
    "Jensen",
    "Kowalski",
    "Lindqvist",
    "Müller",
    "Nakamura",
    "O'Neil",
    "Petrov",
    "Quispe",
    "Rossi",
    "Singh",
    "Tanaka",
    "van der Berg",
    "Zhang",
];
const TITLES: &[&str] = &["Buyer", "Controller", "Engineer", "Head of Operations", "Plant Manager", "Sales Director"];
const DEPARTMENTS: &[&str] = &["Finance", "Logistics", "Procurement", "R&D", "Sales"];
const PLACES: &[&str] = &["Alder", "Brightwater", "Cobalt", "Dunmore", "Eastfold", "Fenwick", "Granite", "Halden"];
const TRADES: &[&str] = &["Marine", "Foods", "Textiles", "Robotics", "Freight", "Optics", "Timber", "Energy"];
const COUNTRIES: &[&str] = &["CA", "DE", "JP", "NO", "US"];

pub struct Person {
    pub first_name: &'static str,
    pub last_name: &'static str,
    pub email: String,
    pub phone: String,
    pub title: &'static str,
    pub department: &'static str,
    pub born: String,
    pub do_not_call: &'static str,
    pub score: String,
    pub notes: String,
}

pub struct Company {
    pub name: String,
    pub website: String,
    pub country: &'static str,
    pub revenue: String,
    pub employees: String,
}

fn pick(chance: &mut fastrand::Rng, among: &[&'static str]) -> &'static str {
    chance.choice(among).copied().unwrap_or_default()
}

impl Person {
    pub fn numbered(number: u64) -> Self {
        let chance = &mut fastrand::Rng::with_seed(number);
        let (first_name, last_name) = (pick(chance, FIRST_NAMES), pick(chance, LAST_NAMES));
        let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
        Self {
            email: format!("{}.{}{number}@example.com", plain(first_name), plain(last_name)),
            phone: format!("+1 {} 555 01{:02}", chance.u32(201..990), chance.u32(..100)),
            title: pick(chance, TITLES),
            department: pick(chance, DEPARTMENTS),
            born: format!("{}-{:02}-{:02}", chance.u32(1955..2004), chance.u32(1..=12), chance.u32(1..=28)),
            do_not_call: if chance.u8(..10) == 0 { "true" } else { "false" },
            score: format!("{}.{}", chance.u32(..100), chance.u32(1..10)),
            notes: format!("Met at the {} trade fair; asked about {}.", pick(chance, PLACES), pick(chance, TRADES)),
            first_name,
            last_name,
        }
    }

    pub fn as_contact(&self) -> Vec<(&'static str, &str)> {
        let names = [
            "FirstName",
            "LastName",
            "Email",
            "Phone",
            "Title",
            "Department",
            "Birthdate",
            "DoNotCall",
            "Score__c",
            "Description",
        ];
        names.into_iter().zip(self.values()).collect()
    }

    pub fn as_individual(&self) -> Vec<(&'static str, &str)> {
        let names = [
            "FirstName",
            "LastName",
            "Email",
            "Phone[Work]",
            "Title",
            "Department",
            "DoB",
            "DoNotCall",
            "Score",
            "Notes",
        ];
        names.into_iter().zip(self.values()).collect()
    }

    fn values(&self) -> [&str; 10] {
        let Self { first_name, last_name, email, phone, title, department, born, do_not_call, score, notes } = self;
        [first_name, last_name, email, phone, title, department, born, do_not_call, score, notes]
    }
}

impl Company {
    pub fn numbered(number: u64) -> Self {
        let chance = &mut fastrand::Rng::with_seed(!number);
        let (place, trade) = (pick(chance, PLACES), pick(chance, TRADES));
        Self {
            name: format!("{place} {trade} {number}"),
            website: format!("{place}-{trade}-{number}.example").to_lowercase(),
            country: pick(chance, COUNTRIES),
            revenue: format!("{}.{:02}", chance.u64(100_000..900_000_000), chance.u32(..100)),
            employees: chance.u32(5..5000).to_string(),
        }
    }

    pub fn as_account(&self) -> Vec<(&'static str, &str)> {
        ["Name", "Website", "BillingCountryCode", "AnnualRevenue", "NumberOfEmployees"]
            .into_iter()
            .zip(self.values())
            .collect()
    }

    pub fn as_organization(&self) -> Vec<(&'static str, &str)> {
        ["Name", "Website", "Country", "Revenue", "Employees"].into_iter().zip(self.values()).collect()
    }

    fn values(&self) -> [&str; 5] {
        [&self.name, &self.website, self.country, &self.revenue, &self.employees]
    }
}
