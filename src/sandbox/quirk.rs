//! Where a vendor's documentation is silent or unsure, a sandbox does the likelier thing, and a quirk makes it do the other.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HubQuirk {
    /// In a partial post, a null leaves the value as it was.
    IgnoresNull,
    /// An item that holds a null fails.
    RefusesNull,
    /// So does its whole call.
    RefusesCallWithNull,
    /// A partial post adds nested rows to those there, in place of replacing them.
    AppendsRows,
    /// It merges each posted row into the one of the same `Type`.
    MergesRows,
    /// A value that is deleted and inserted in one call keeps its date.
    KeepsDateOnReinsert,
    /// A post that changes nothing leaves `updatedTime` alone.
    KeepsStampOnNoChange,
    /// A second item for one entity in a call fails.
    RefusesSecondItem,
    /// Attaching a crosswalk that the entity has already fails.
    RefusesSecondAttach,
    /// Numbers come back without trailing zeros, and times with an offset.
    RespellsValues,
    /// Results say `status`, `error` and `URI`.
    OldResults,
    /// `returnUriOnly` gives the URI inside an object.
    NestsUri,
    /// A merge's loser reads as the winner, under its own URI.
    LoserKeepsUri,
    /// A bulk read answers for what it lacks with an error item.
    BulkReadListsErrors,
    /// Or with a 404 for the whole call.
    BulkReadFailsWhole,
    /// A bulk read refuses more than a few URIs.
    BulkReadRefusesMany,
    /// Or answers for the first few.
    BulkReadTruncates,
    /// A lookup by crosswalk misses with an empty list.
    MissIsEmpty,
    /// Or with an error item.
    MissIsErrorItem,
    /// A scan refuses a `max` over 100.
    ScanRefusesLargePages,
    /// A scan ignores `max` and `options`, and lists values in another order.
    ScanIgnoresParameters,
    /// A scan's later pages show present values, under a new cursor each time.
    ScanIsLive,
    HidesEvents,
    HidesConfiguration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrgQuirk {
    /// A value of the wrong type fails its row, and not the call.
    BadValueFailsRow,
    /// A null in a checkbox fails its row.
    RefusesNullCheckbox,
    /// Text is stored as it is sent, and numbers come back with no exponent.
    KeepsSpelling,
    /// Deletes and undeletes leave the stamp alone.
    RemovalsKeepStamp,
    /// A merge moves children and leaves their stamps alone.
    ReparentingKeepsStamp,
    /// Later records get lower ids.
    IdsDescend,
    /// A retrieve gives a deleted row, and not null.
    RetrievesDeleted,
    /// An update of a deleted row fails as one of an unknown id does.
    DeletedIsUnknown,
    UpdatesConvertedLeads,
    /// The log of deletes has been purged.
    LosesDeleteLog,
    /// A refresh token can be used again.
    KeepsRefreshToken,
}
