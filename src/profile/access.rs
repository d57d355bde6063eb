//! A system's `auth` table.

use figment::value::Value;
use reqwest::Method;
use serde::Deserialize;

use super::diagnose::Place;
use super::reference::RawReference;
use super::rest::{Location, RawMethod, RawRequest, Request, Slot, header_name};
use super::system::Vendor;
use super::units::choice;
use super::{ProfileError, Reference};

#[derive(Clone, Debug)]
pub struct Access {
    pub url: Reference,
    /// Absent where the vendor's usual one serves.
    pub token_url: Option<Reference>,
    pub auth: Auth,
    pub carrier: Carrier,
}

#[derive(Clone, Debug)]
pub enum Auth {
    None,
    Basic {
        username: Reference,
        password: Option<Reference>,
    },
    Key(Reference),
    ClientCredentials {
        client_id: Reference,
        client_secret: Reference,
        form: Vec<(&'static str, String)>,
        in_body: bool,
    },
    Jwt {
        client_id: Reference,
        username: Reference,
        private_key: Reference,
        audience: Option<String>,
    },
    RefreshToken {
        client_id: Reference,
        refresh_token: Reference,
        client_secret: Option<Reference>,
    },
    Login(Box<LoginCall>),
}

#[derive(Clone, Debug)]
pub struct LoginCall {
    pub request: Request,
    pub is_form: bool,
    pub username: Option<Reference>,
    pub password: Reference,
    pub token_at: Location,
}

/// How a call carries its token.
#[derive(Clone, Debug)]
pub enum Carrier {
    Nothing,
    Header { name: String, prefix: String },
    Query(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grant {
    None,
    Basic,
    Bearer,
    Key,
    ClientCredentials,
    Jwt,
    RefreshToken,
    Login,
}

choice!(RawGrant: Grant {
    "client_credentials" => Grant::ClientCredentials,
    "jwt" => Grant::Jwt,
    "refresh_token" => Grant::RefreshToken,
    "none" => Grant::None,
    "basic" => Grant::Basic,
    "bearer" => Grant::Bearer,
    "key" => Grant::Key,
    "login" => Grant::Login,
});

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawAuth {
    kind: RawGrant,
    token_url: Option<RawReference>,
    client_id: Option<RawReference>,
    client_secret: Option<RawReference>,
    refresh_token: Option<RawReference>,
    username: Option<RawReference>,
    password: Option<RawReference>,
    private_key: Option<RawReference>,
    audience: Option<String>,
    scope: Option<String>,
    token: Option<RawReference>,
    key: Option<RawReference>,
    header: Option<String>,
    query: Option<String>,
    prefix: Option<String>,
    method: Option<RawMethod>,
    path: Option<String>,
    #[schemars(with = "Option<serde_json::Value>")]
    body: Option<Value>,
    form: Option<bool>,
    token_at: Option<Location>,
}

impl Access {
    pub(super) fn secrets(&self) -> impl Iterator<Item = &Reference> {
        let all = match &self.auth {
            Auth::None => [None; 3],
            Auth::Basic { username, password } => [Some(username), password.as_ref(), None],
            Auth::Key(key) => [Some(key), None, None],
            Auth::ClientCredentials { client_id, client_secret, .. } => [Some(client_id), Some(client_secret), None],
            Auth::Jwt { client_id, username, private_key, .. } => [client_id, username, private_key].map(Some),
            Auth::RefreshToken { client_id, refresh_token, client_secret } => {
                [Some(client_id), Some(refresh_token), client_secret.as_ref()]
            }
            Auth::Login(login) => [login.username.as_ref(), Some(&login.password), None],
        };
        all.into_iter().flatten()
    }

    pub(super) fn open(url: Reference) -> Self {
        Self { url, token_url: None, auth: Auth::None, carrier: Carrier::Nothing }
    }
}

impl RawAuth {
    pub fn validate(self, url: Reference, vendor: Vendor, place: &Place) -> Result<Access, ProfileError> {
        self.check_keys(vendor, place)?;
        let carrier = self.carrier(place)?;
        let given = |key: &str, raw: Option<RawReference>| raw.map(|raw| raw.at(place.at(key)));
        let needed = |key: &str, raw: Option<RawReference>| place.required(key, given(key, raw));
        let auth = match self.kind.0 {
            Grant::None => Auth::None,
            Grant::Basic => {
                Auth::Basic { username: needed("username", self.username)?, password: given("password", self.password) }
            }
            Grant::Bearer => Auth::Key(needed("token", self.token)?),
            Grant::Key => Auth::Key(needed("key", self.key)?),
            Grant::ClientCredentials => Auth::ClientCredentials {
                client_id: needed("client_id", self.client_id)?,
                client_secret: needed("client_secret", self.client_secret)?,
                form: [("scope", self.scope), ("audience", self.audience)]
                    .into_iter()
                    .filter_map(|(name, it)| Some((name, it?)))
                    .collect(),
                in_body: self.form.unwrap_or(false),
            },
            Grant::Jwt => Auth::Jwt {
                client_id: needed("client_id", self.client_id)?,
                username: needed("username", self.username)?,
                private_key: needed("private_key", self.private_key)?,
                audience: self.audience,
            },
            Grant::RefreshToken => Auth::RefreshToken {
                client_id: needed("client_id", self.client_id)?,
                refresh_token: needed("refresh_token", self.refresh_token)?,
                client_secret: given("client_secret", self.client_secret),
            },
            Grant::Login => {
                let path = if self.token_url.is_some() {
                    self.path.unwrap_or_default()
                } else {
                    place.required("path", self.path)?
                };
                let request = RawRequest { method: self.method, body: self.body, ..RawRequest::default() };
                Auth::Login(Box::new(LoginCall {
                    request: request.validate(Method::POST, &path, &[Slot::Username, Slot::Password], place)?,
                    is_form: self.form.unwrap_or(false),
                    username: given("username", self.username),
                    password: needed("password", self.password)?,
                    token_at: place.required("token_at", self.token_at)?,
                }))
            }
        };
        let token_url = self.token_url.map(|raw| raw.url_at(place.at("token_url"))).transpose()?;
        if (vendor, self.kind.0) == (Vendor::Rest, Grant::ClientCredentials) {
            place.required("token_url", token_url.as_ref())?;
        }
        Ok(Access { url, token_url, auth, carrier })
    }

    fn check_keys(&self, vendor: Vendor, place: &Place) -> Result<(), ProfileError> {
        let keys = match (vendor, self.kind.0) {
            (Vendor::Rest, Grant::None) => "",
            (Vendor::Rest, Grant::Basic) => "username password",
            (Vendor::Rest, Grant::Bearer) => "token",
            (Vendor::Rest, Grant::Key) => "key header query prefix",
            (Vendor::Rest, Grant::ClientCredentials) => "token_url client_id client_secret scope audience form",
            (Vendor::Rest, Grant::Login) => {
                "token_url method path body form username password token_at header query prefix"
            }
            (_, Grant::ClientCredentials) => "token_url client_id client_secret",
            (Vendor::Salesforce, Grant::Jwt) => "token_url client_id username private_key audience",
            (Vendor::Salesforce, Grant::RefreshToken) => "token_url client_id client_secret refresh_token",
            _ => {
                return Err(place.at("kind").error(match vendor {
                    Vendor::Reltio => "Reltio takes `client_credentials` only",
                    Vendor::Salesforce => "Salesforce takes `client_credentials`, `jwt` or `refresh_token`",
                    Vendor::Rest => {
                        "a REST API takes `none`, `basic`, `bearer`, `key`, `client_credentials` or `login`"
                    }
                }));
            }
        };
        let given = [
            ("token_url", self.token_url.is_some()),
            ("client_id", self.client_id.is_some()),
            ("client_secret", self.client_secret.is_some()),
            ("refresh_token", self.refresh_token.is_some()),
            ("username", self.username.is_some()),
            ("password", self.password.is_some()),
            ("private_key", self.private_key.is_some()),
            ("audience", self.audience.is_some()),
            ("scope", self.scope.is_some()),
            ("token", self.token.is_some()),
            ("key", self.key.is_some()),
            ("header", self.header.is_some()),
            ("query", self.query.is_some()),
            ("prefix", self.prefix.is_some()),
            ("method", self.method.is_some()),
            ("path", self.path.is_some()),
            ("body", self.body.is_some()),
            ("form", self.form.is_some()),
            ("token_at", self.token_at.is_some()),
        ];
        place.refuse(
            &given.map(|(key, is_given)| (key, is_given && keys.split(' ').all(|it| it != key))),
            "this kind of login",
        )
    }

    fn carrier(&self, place: &Place) -> Result<Carrier, ProfileError> {
        let header = |name: &str, usual: &str| {
            let name = header_name(name).map_err(|why| place.at("header").error(why))?;
            // A scheme's name is followed by a space, which is easy to leave out.
            let prefix = self.prefix.as_deref().unwrap_or(usual);
            let gap = if prefix.ends_with(char::is_alphanumeric) { " " } else { "" };
            Ok(Carrier::Header { name, prefix: format!("{prefix}{gap}") })
        };
        match (self.kind.0, &self.header, &self.query) {
            (Grant::None, ..) => Ok(Carrier::Nothing),
            (Grant::Key, None, None) | (_, Some(_), Some(_)) => Err(place.error("give one of `header` and `query`")),
            (_, Some(name), _) => header(name, ""),
            (_, _, Some(name)) => Ok(Carrier::Query(name.clone())),
            (Grant::Basic, ..) => header("Authorization", "Basic"),
            _ => header("Authorization", "Bearer"),
        }
    }
}
