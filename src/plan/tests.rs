//! Properties of the planner, and the cases in which the simulation has caught it out.

use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::profile::Profile;
use crate::record::{Column, Kind, Millis, Operation, Presence, Record, Side, Sides, Value};
use crate::retry::{Answer, code};

const NOW: Millis = Millis(1_000_000);

fn mapping(settings: &str) -> Mapping {
    let system = r#"url = "https://example.invalid", auth = { kind = "client_credentials", client_id = "i", client_secret = "s" }"#;
    let text = format!(
        r#"systems = {{ crm = {{ kind = "salesforce", {system} }}, mdm = {{ kind = "reltio", {system} }} }}
        [syncs.people]
        left = {{ system = "crm", object = "Contact" }}
        right = {{ system = "mdm", object = "Individual", source = "Salesforce" }}
        match = []
        fields = [{{ left = "A", right = "A" }}, {{ left = "B", right = "B" }}]
        {settings}"#
    );
    let sync = Profile::parse(Path::new("test.toml"), text).unwrap().syncs.remove(0);
    let columns = ["A", "B"].map(|name| Column::writable(name, Kind::Text));
    Mapping::new(sync, Sides::from_fn(|_| &columns[..]), &[0, 1], 0).unwrap()
}

fn record(side: Side, values: [&str; 2]) -> Record {
    let (id, keys) = if side == Side::Left { ("L", vec![]) } else { ("R", vec!["L".into()]) };
    Record { id: id.into(), keys, values: values.map(Value::text).into(), ..Record::default() }
}

fn pair(left: [&str; 2], right: [&str; 2]) -> Sides<Record> {
    Sides { left: record(Side::Left, left), right: record(Side::Right, right) }
}

fn sent(values: [&str; 2]) -> Vec<Sent> {
    let prints = values.map(|value| Sides::from_fn(|_| Kind::Text.print(&Value::text(value))));
    prints.into_iter().enumerate().map(|(slot, prints)| Sent { slot, prints }).collect()
}

fn agreed_on(values: [&str; 2]) -> Link {
    let mut link = Link { keyed: Sides { left: false, right: true }, ..Link::new(Side::Left, "L".into(), "R".into()) };
    link.confirm(&sent(values));
    link
}

fn late(target: Side, values: [&str; 2], at: i64) -> Unconfirmed {
    Unconfirmed { target, fields: sent(values), at: Millis(NOW.0 + at), is_late: true }
}

fn situation(side: Side, link: &Link, records: &Sides<Record>) -> Situation {
    let pair = Pair { target: Some(records[side.other()].clone()), ..Pair::new(link.clone(), true) };
    Situation { pairs: vec![pair], ..Situation::new(side, records[side].clone()) }
}

fn plan(mapping: &Mapping, situation: &Situation) -> Plan {
    let moment = Moment { now: NOW, sync: 0, restored: None, parents: &Parents::default() };
    decide(mapping, situation, &moment, &mut Allowance::default())
}

/// Carries out both sides' transactions, twice over. Gives the conflicts, and how many writes there were.
fn settle(mapping: &Mapping, link: &mut Link, records: &mut Sides<Record>) -> (Vec<Conflict>, usize) {
    let (mut conflicts, mut writes) = (Vec::new(), 0);
    for side in [Side::Left, Side::Right, Side::Left, Side::Right] {
        let step = plan(mapping, &situation(side, link, records)).steps.remove(0);
        conflicts.extend(step.conflicts);
        *link = step.link.unwrap();
        if let Some((write, after)) = step.write {
            write.values.into_iter().for_each(|(column, value)| records[side.other()].values[column] = value);
            (*link, writes) = (after, writes + 1);
        }
    }
    (conflicts, writes)
}

fn values() -> impl Strategy<Value = [&'static str; 2]> {
    let value = || prop::sample::select(vec!["", "a", "b", "c"]);
    [value(), value()]
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn every_edit_survives_or_is_recorded_and_then_all_is_quiet(
        base in values(), left in values(), right in values(), policy in prop::sample::select(vec!["latest", "left", "right"]),
    ) {
        let (mapping, mut link, mut records) = (mapping(&format!("conflict = '{policy}'")), agreed_on(base), pair(left, right));
        let (conflicts, writes) = settle(&mapping, &mut link, &mut records);
        prop_assert!(writes <= 2);
        for field in 0..2 {
            let [on_left, on_right] = Side::BOTH.map(|side| records[side].values[field].to_string());
            prop_assert_eq!(&on_left, &on_right);
            for edit in [left[field], right[field]].into_iter().filter(|edit| *edit != base[field] && *edit != on_left) {
                prop_assert!(conflicts.iter().any(|conflict| conflict.lost.to_string() == edit));
            }
        }
        for side in Side::BOTH {
            prop_assert_eq!(triage(&mapping, side, &records[side], std::slice::from_ref(&link), None), Need::Nothing);
        }
    }

    #[test]
    fn with_no_common_past_a_blank_never_replaces_a_value(left in values(), right in values()) {
        let (mut link, mut records) = (Link { base: Vec::new(), ..agreed_on(["", ""]) }, pair(left, right));
        settle(&mapping("first_conflict = 'left'"), &mut link, &mut records);
        for field in 0..2 {
            let expected = if left[field].is_empty() { right[field] } else { left[field] };
            prop_assert_eq!(records.right.values[field].to_string(), expected);
        }
    }

    #[test]
    fn a_field_that_was_not_read_is_left_alone(base in values(), right in values()) {
        let mut records = pair(base, right);
        records.left.values[0] = Value::Unread;
        settle(&mapping(""), &mut agreed_on(base), &mut records);
        prop_assert_eq!(records.right.values[0].to_string(), right[0]);
    }
}

fn ends_with(mut link: Link, mut records: Sides<Record>, expected: &str) {
    settle(&mapping(""), &mut link, &mut records);
    assert_eq!(Side::BOTH.map(|side| records[side].values[0].to_string()), [expected; 2]);
}

#[test]
fn a_late_write_is_put_right_though_the_newer_value_was_also_written_in_doubt() {
    let unconfirmed = vec![late(Side::Right, ["old", ""], -20), late(Side::Left, ["new", ""], -10)];
    ends_with(Link { unconfirmed, ..agreed_on(["new", ""]) }, pair(["new", ""], ["old", ""]), "new");
}

#[test]
fn a_late_create_that_puts_back_the_base_does_not_undo_an_edit_sent_in_doubt() {
    let link = Link { unconfirmed: vec![late(Side::Left, ["first", ""], -20)], ..agreed_on(["first", ""]) };
    ends_with(link.doubting(late(Side::Right, ["edit", ""], -10)), pair(["first", ""], ["edit", ""]), "edit");
}

#[test]
fn the_create_that_made_a_record_need_not_be_the_first_that_was_sent() {
    let attempts = vec![late(Side::Left, ["old", ""], -20), late(Side::Left, ["new", ""], -10)];
    let link = agreed_on(["", ""]).born_of(attempts, |attempt| f32::from(attempt.fields == sent(["new", ""])));
    ends_with(link, pair(["old", ""], ["new", ""]), "new");
}

#[test]
fn where_it_is_unknown_which_create_landed_a_rival_edit_is_a_conflict() {
    let attempts = vec![late(Side::Left, ["old", ""], -20), late(Side::Left, ["new", ""], -10)];
    let mut link = agreed_on(["", ""]).born_of(attempts, |_| 0.5);
    let (conflicts, _) = settle(&mapping("conflict = 'left'"), &mut link, &mut pair(["edit", ""], ["new", ""]));
    assert_eq!(conflicts[0].lost, Value::text("new"));
}

#[test]
fn an_answered_create_does_not_stand_in_for_one_that_is_still_on_its_way() {
    let answered = Unconfirmed { is_late: false, ..late(Side::Right, ["first", ""], -20) };
    let attempts = late(Side::Right, ["first", ""], -10).added_to(vec![answered]);
    let mut link = agreed_on(["", ""]).born_of(attempts, |_| 1.0);
    link.confirm(&sent(["edit", ""]));
    ends_with(link, pair(["edit", ""], ["first", ""]), "edit");
}

#[test]
fn an_edit_can_make_a_record_look_like_the_create_that_is_still_on_its_way() {
    let landed = Unconfirmed { is_late: false, ..late(Side::Left, ["first", "since edited"], -10) };
    let attempts = vec![late(Side::Left, ["first", ""], -20), landed];
    let mut link = agreed_on(["", ""]).born_of(attempts, |attempt| if attempt.is_late { 1.0 } else { 0.5 });
    settle(&mapping(""), &mut link, &mut pair(["first", ""], ["edit", ""]));
    ends_with(link, pair(["first", ""], ["edit", ""]), "edit");
}

#[test]
fn approving_one_doubtful_create_does_not_approve_the_next() {
    let creates = |doubted_at: i64| {
        let source = Record { keys: Vec::new(), ..record(Side::Right, ["a", ""]) };
        let answer = Some(Answer { approves: code::OUTCOME_UNKNOWN.into(), at: NOW, ..Answer::default() });
        let doubts = vec![late(Side::Left, ["a", ""], doubted_at)];
        plan(&mapping(""), &Situation { answer, doubts, ..Situation::new(Side::Right, source) }).steps.len()
    };
    assert_eq!([creates(-10), creates(10)], [1, 0]);
}

#[test]
fn a_delete_that_failed_is_still_owed_and_its_survivor_is_not_taken_for_undeleted() {
    let (mapping, mut records) = (mapping(""), pair(["a", ""], ["a", ""]));
    let link = Link { gone: Sides { left: Gone::Yes, right: Gone::Owed }, ..agreed_on(["a", ""]) };
    records.left.presence = Presence::Deleted;
    assert_eq!(triage(&mapping, Side::Left, &records.left, std::slice::from_ref(&link), None), Need::Read);
    let (write, _) = plan(&mapping, &situation(Side::Left, &link, &records)).steps.remove(0).write.unwrap();
    assert_eq!(write.operation, Operation::Delete);
    assert_eq!(plan(&mapping, &situation(Side::Right, &link, &records)).faults, []);
}

#[test]
fn a_settled_merge_sets_neither_side_going_again() {
    let mut records = pair(["a", ""], ["a", ""]);
    records.left.presence = Presence::MergedInto("W".into());
    records.right.ended_keys = std::mem::take(&mut records.right.keys);
    let link = Link { gone: Sides::from_fn(|_| Gone::Yes), ..agreed_on(["a", ""]) };
    for side in Side::BOTH {
        let mut situation = situation(side, &link, &records);
        situation.pairs[0].target_has_ticket = true;
        assert!(!plan(&mapping(""), &situation).has_effect(), "{side:?}");
    }
}

fn merged_entity(pairs: Vec<Pair>, winners_pairs: Vec<Pair>) -> Plan {
    let source = Record::absent("R".into(), Presence::MergedInto("W".into()));
    let record = Record { keys: vec!["L".into(), "gone".into()], ..Record::absent("W".into(), Presence::Live) };
    let winner = Some(Winner { record, pairs: winners_pairs });
    plan(&mapping("merges = 'propagate'"), &Situation { pairs, winner, ..Situation::new(Side::Right, source) })
}

#[test]
fn in_a_chain_of_merges_the_latest_takes_over_an_unanswered_one() {
    let link = Link { merged_from: Some("earlier".into()), ..agreed_on(["a", ""]) };
    let plan = merged_entity(vec![Pair::new(link, true)], Vec::new());
    assert_eq!(plan.steps[0].link.as_ref().unwrap().merged_from.as_deref(), Some("R"));
    assert!(plan.nudges.contains(&(Side::Right, Work::Retry("earlier".into()))));
}

#[test]
fn a_merge_does_not_wait_for_a_winner_that_is_deleted() {
    let loser = Link { merged_from: Some("R".into()), ..agreed_on(["a", ""]) };
    let loser = Pair { target: Some(record(Side::Left, ["a", ""])), ..Pair::new(loser, true) };
    let named = Pair::new(Link::new(Side::Left, "gone".into(), "W".into()), false);
    let named = Pair { target: Some(Record::absent("gone".into(), Presence::Deleted)), ..named };
    let plan = merged_entity(Vec::new(), vec![named, loser]);
    assert!(plan.fault().is_none() && plan.steps[0].write.is_none());
}

#[test]
fn when_a_left_record_goes_its_entity_is_looked_at_for_the_link_field() {
    let mut records = pair(["a", ""], ["a", ""]);
    records.left.presence = Presence::Deleted;
    let plan = plan(&mapping("deletes = 'ignore'"), &situation(Side::Left, &agreed_on(["a", ""]), &records));
    assert_eq!(plan.steps[0].then, [(Side::Right, Work::Check("R".into()))]);
}

#[test]
fn a_reference_that_was_moved_to_a_merges_winner_crosses_though_the_old_one_leads_there_too() {
    let mut sync = mapping("").sync;
    sync.fields[0].references = Some(0);
    let columns = ["A", "B"].map(|name| Column::writable(name, Kind::Text));
    let mapping = Mapping::new(sync, Sides::from_fn(|_| &columns[..]), &[0, 1], 2).unwrap();
    let parent = |side, id: &str, counterpart: &str| (Parent { sync: 0, side, id: id.into() }, counterpart.into());
    let parents = Parents::from_iter([parent(Side::Left, "kept", "winner"), parent(Side::Right, "lost", "kept")]);
    let moment = Moment { now: NOW, sync: 0, restored: None, parents: &parents };
    let situation = situation(Side::Left, &agreed_on(["lost", ""]), &pair(["kept", ""], ["lost", ""]));
    let step = decide(&mapping, &situation, &moment, &mut Allowance::default()).steps.remove(0);
    assert_eq!(step.write.unwrap().0.values, [(0, Value::text("winner"))]);
}
