//! The org's endpoints.

use axum::http::Method;
use serde_json::{Value as Json, json};

use super::Org;
use super::save::{Saving, row_result};
use super::schema::LINK_FIELD;
use crate::sandbox::server::{Answer, Request, Service, Tokens};
use crate::sandbox::{CLIENT_ID, CLIENT_SECRET, OrgQuirk};

const LARGEST_HEAD: usize = 16_384;

fn error(status: u16, code: &str, message: &str) -> Answer {
    Answer::json(status, json!([{ "message": message, "errorCode": code }]))
}

fn soap(status: u16, body: &str) -> Answer {
    let namespaces = r#"xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/" xmlns="urn:partner.soap.sforce.com""#;
    Answer::typed(
        status,
        "text/xml",
        format!("<soapenv:Envelope {namespaces}><soapenv:Body>{body}</soapenv:Body></soapenv:Envelope>"),
    )
}

impl Service for Org {
    const GZIPS: bool = true;

    fn is_write(method: &Method, path: &str) -> bool {
        let is_retrieve = method == Method::POST && path.contains("/composite/sobjects/");
        method != Method::GET && !is_retrieve && !path.ends_with("/token")
    }

    fn answer(&mut self, request: &Request, tokens: &mut Tokens, own_url: &str) -> Answer {
        if request.head_size > LARGEST_HEAD {
            return Answer::html(431, "Request Header Fields Too Large");
        } else if request.path == "/services/oauth2/token" {
            return self.grant(request, tokens, own_url);
        } else if request.path.starts_with("/services/Soap/u/") {
            return self.soap_merge(request, tokens).unwrap_or_else(|| soap(500, "<soapenv:Fault/>"));
        } else if !tokens.is_live(request.bearer()) {
            return error(401, "INVALID_SESSION_ID", "Session expired or invalid");
        }
        self.calls_used += 1;
        let mut answer = match self.calls_used > self.daily_limit {
            true => error(403, "REQUEST_LIMIT_EXCEEDED", "TotalRequests Limit exceeded."),
            false => {
                self.rest(request).unwrap_or_else(|| error(404, "NOT_FOUND", "The requested resource does not exist"))
            }
        };
        answer.headers.push(("sforce-limit-info", format!("api-usage={}/{}", self.calls_used, self.daily_limit)));
        answer
    }
}

impl Org {
    fn grant(&mut self, request: &Request, tokens: &mut Tokens, own_url: &str) -> Answer {
        let form = request.form();
        let given = |name: &str| form.get(name).map_or("", String::as_str);
        let refusal =
            |error, description| Answer::json(400, json!({ "error": error, "error_description": description }));
        let mut granted =
            json!({ "instance_url": own_url, "id": format!("{own_url}/id/{}/005Sb0000000001IAA", self.id) });
        match given("grant_type") {
            _ if (given("client_id"), given("client_secret")) != (CLIENT_ID, CLIENT_SECRET) => {
                return refusal("invalid_client", "invalid client credentials");
            }
            "client_credentials" => {}
            "refresh_token"
                if given("refresh_token") == self.refresh_token && self.has(OrgQuirk::KeepsRefreshToken) => {}
            "refresh_token" if given("refresh_token") == self.refresh_token => {
                self.refresh_token = format!("refresh-{:032x}", fastrand::u128(..));
                granted["refresh_token"] = self.refresh_token.as_str().into();
            }
            _ => return refusal("invalid_grant", "expired access/refresh token"),
        }
        granted["access_token"] = tokens.issue().into();
        Answer::json(200, granted)
    }

    fn rest(&mut self, request: &Request) -> Option<Answer> {
        if request.path == "/services/apexrest/merge" {
            let body: Json = serde_json::from_slice(&request.body).ok()?;
            let merge =
                |pair: &Json| Some(row_result(self.merge_one(pair["winner"].as_str()?, pair["loser"].as_str()?, true)));
            return Some(Answer::json(200, body["merges"].as_array()?.iter().map(merge).collect::<Option<Json>>()?));
        }
        let segments: Vec<&str> = request.path.strip_prefix("/services/data/v")?.split('/').skip(1).collect();
        let outcome = match (request.method.as_str(), &segments[..]) {
            ("GET", ["query"]) => self.query(request.param("q"), false),
            ("GET", ["queryAll"]) => self.query(request.param("q"), true),
            ("GET", ["query", locator]) => self.query_more(locator),
            ("GET", ["sobjects", name, "describe"]) => Ok(self.objects[self.object(name)?].describe().to_string()),
            ("GET", ["sobjects", name, "deleted"]) => self.deleted(self.object(name)?, request),
            ("POST", ["composite", "sobjects", name]) => self.retrieve(self.object(name)?, &request.body),
            ("POST", ["composite", "sobjects"]) => self.save_all(Saving::Create, &request.body),
            ("PATCH", ["composite", "sobjects"]) => self.save_all(Saving::Update, &request.body),
            ("PATCH", ["composite", "sobjects", _, LINK_FIELD]) => self.save_all(Saving::Upsert, &request.body),
            ("DELETE", ["composite", "sobjects"]) => self.delete_all(request.param("ids")),
            _ => return None,
        };
        Some(outcome.map_or_else(|(code, message)| error(400, code, &message), |body| Answer::json(200, body)))
    }

    /// A dead session is a fault with status 500, not a 401.
    fn soap_merge(&mut self, request: &Request, tokens: &Tokens) -> Option<Answer> {
        let document = roxmltree::Document::parse(str::from_utf8(&request.body).ok()?).ok()?;
        let text = |node: roxmltree::Node, name: &str| {
            node.descendants().find(|inner| inner.tag_name().name() == name)?.text().map(String::from)
        };
        if !tokens.is_live(&text(document.root(), "sessionId")?) {
            let fault = "<faultcode>sf:INVALID_SESSION_ID</faultcode><faultstring>Invalid Session ID</faultstring>";
            return Some(soap(500, &format!("<soapenv:Fault>{fault}</soapenv:Fault>")));
        }
        request.headers.get("soapaction")?;
        let mut results = String::new();
        for merge in document.descendants().filter(|node| node.tag_name().name() == "request") {
            results += &match self.merge_one(&text(merge, "Id")?, &text(merge, "recordToMergeIds")?, false) {
                Ok(id) => format!("<result><id>{id}</id><success>true</success></result>"),
                Err((code, message, _)) => format!(
                    "<result><errors><message>{message}</message><statusCode>{code}</statusCode></errors><success>false</success></result>"
                ),
            };
        }
        Some(soap(200, &format!("<mergeResponse>{results}</mergeResponse>")))
    }
}
