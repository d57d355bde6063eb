//! Merging: the SOAP call for standard objects, and an Apex service of the customer's for the rest.

use reqwest::Method;
use roxmltree::{Document, Node};

use super::SObject;
use super::faults::Problem;
use super::write::{Results, Row};
use crate::http::Call;
use crate::record::Write;
use crate::retry::{Fault, code};

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl SObject {
    pub(super) async fn merge(&self, writes: &[Write]) -> Results {
        let object = &self.schema.name;
        if let Some(path) = &self.merge_service {
            let merges = writes.iter().map(|write| serde_json::json!({ "winner": write.into, "loser": write.id }));
            let body = serde_json::json!({ "objectName": object, "merges": merges.collect::<Vec<_>>() });
            return self.send(Method::POST, Call::new(Method::POST, path).json(body.to_string()), writes).await;
        }
        if !self.schema.mergeable {
            let message = format!("Salesforce cannot merge {object} records; give this side a `merge_service`");
            return Ok(writes.iter().map(|_| Err(Fault::local(code::NOT_MERGEABLE, &message))).collect());
        }
        let request = |write: &Write| {
            let [object, winner, loser] = [object.as_str(), &write.into, &write.id].map(escaped);
            format!(
                "<m:request><m:masterRecord><r:type>{object}</r:type><r:Id>{winner}</r:Id></m:masterRecord>\
                 <m:recordToMergeIds>{loser}</m:recordToMergeIds></m:request>"
            )
        };
        let requests: String = writes.iter().map(request).collect();
        let envelope = move |token: &str| {
            format!(
                "<s:Envelope xmlns:s=\"http://schemas.xmlsoap.org/soap/envelope/\" \
                 xmlns:m=\"urn:partner.soap.sforce.com\" xmlns:r=\"urn:sobject.partner.soap.sforce.com\">\
                 <s:Header><m:SessionHeader><m:sessionId>{}</m:sessionId></m:SessionHeader></s:Header>\
                 <s:Body><m:merge>{requests}</m:merge></s:Body></s:Envelope>",
                escaped(token)
            )
        };
        let call = Call::new(Method::POST, format!("/services/Soap/u/{}", self.options.api_version));
        let call = call.header("Content-Type", "text/xml; charset=UTF-8").header("SOAPAction", "\"\"");
        self.client.write(call.signed_body(envelope), |body| self.results(&Method::POST, rows(body)?, writes)).await
    }
}

fn rows(body: &[u8]) -> Result<Vec<Row>, Fault> {
    fn named<'a, 'i>(node: Node<'a, 'i>, name: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
        node.descendants().filter(move |inner| inner.tag_name().name() == name)
    }
    let text = |node, name| named(node, name).next().and_then(|inner| inner.text()).map(String::from);
    let document = str::from_utf8(body).ok().and_then(|xml| Document::parse(xml).ok());
    let document = document.ok_or_else(|| Fault::malformed("not XML"))?;
    let problem = |node| Problem {
        code: text(node, "statusCode").unwrap_or_default(),
        message: text(node, "message"),
        fields: None,
    };
    let row = |node| Row {
        success: text(node, "success").as_deref() == Some("true"),
        id: None,
        errors: Some(named(node, "errors").map(problem).collect()),
    };
    Ok(named(document.root(), "result").map(row).collect())
}
