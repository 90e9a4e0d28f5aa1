//! What each backend says, old and new, and what it means. Phrases are in lower case with no spaces.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;

use crate::explain::error::Backend::{self, *};
use crate::explain::error::Reason::{self, *};
use crate::explain::pattern;

const SIGNS: &[(Option<Backend>, Option<Reason>, &str)] = &[
    (Some(Pg), Some(Conflict), "workspaceisalreadylocked"),
    (Some(Pg), Some(CreationLock), "lockedforworkspacecreation"),
    (Some(Pg), Some(Unreachable), "driver:badconnection sql:connectionisalreadyclosed sql:databaseisclosed"),
    (Some(Pg), None, "pq: stateinpostgres postgresstate sqlstate :5432:"),
    (
        Some(Azurerm),
        Some(Conflict),
        "stateblobisalreadylocked leasealreadypresent alreadyaleasepresent leaseidmissing \
         currentlyaleaseontheblob leaseisbreaking",
    ),
    (Some(Azurerm), Some(WrongId), "leaseidmismatch"),
    (Some(Azurerm), Some(Lost), "leaselost leasenotpresent"),
    (Some(Azurerm), Some(NoRecord), "terraformlockid"),
    (
        Some(Azurerm),
        Some(Denied),
        "authorizationpermissionmismatch authorizationfailure authorizationfailed keybasedauthenticationnotpermitted",
    ),
    (Some(Azurerm), Some(Credentials), "aadsts serverfailedtoauthenticatetherequest invalidauthenticationinfo azlogin"),
    (Some(Azurerm), Some(Missing), "containernotfound blobnotfound resourcegroupnotfound"),
    (
        Some(Azurerm),
        None,
        "azurestate azurelock blobs.client containers.client .blob.core. autorest storage:servicereturnederror \
         lockinfofrommetadata httpresponsewasnil blobproperties executingrequest: retrievingkeyforstorageaccount",
    ),
    (Some(S3), Some(Conflict), "conditionalcheckfailed conditionalrequestfailed conditionalrequestconflict"),
    (Some(S3), Some(Missing), "resourcenotfoundexception requestedresourcenotfound nosuchbucket"),
    (Some(S3), Some(TableSchema), "missingthekey keyelementdoesnotmatchtheschema typemismatchforkey"),
    (Some(S3), Some(Denied), "accessdeniedexception notauthorizedtoperform:"),
    (
        Some(S3),
        Some(Credentials),
        "expiredtoken unrecognizedclientexception invalidclienttokenid invalidaccesskeyid signaturedoesnotmatch \
         invalidsignatureexception nocredentialproviders securitytokenincludedintherequest \
         ssoproviderinvalidtoken ssosessionhasexpired",
    ),
    (Some(S3), Some(Unreachable), "provisionedthroughputexceeded throttlingexception"),
    (Some(S3), Some(NoRecord), "nosuchkey nolockinfofoundfor retrievelockinfo:unexpectedendofjson"),
    (Some(S3), Some(WrongId), "doesnotmatchtheexistinglockid doesnotmatchexistinglock(\" froms3doesnotmatch"),
    (
        Some(S3),
        None,
        "dynamodb operationerrors3 s3bucket locks3 lockings3 s3lock lockinfoforlockid arn:aws apierror \
         requesterror:sendrequestfailed validationexception .amazonaws.com failedtodeletethelockfile \
         missingregion",
    ),
    (Some(Gcs), Some(Conflict), "conditionnotmet googleapi:error412"),
    (Some(Gcs), Some(WrongId), "lockidshouldbenumerical"),
    (Some(Gcs), Some(NoRecord), "storage:objectdoesn'texist"),
    (Some(Gcs), Some(Missing), "storage:bucketdoesn'texist"),
    (Some(Gcs), None, "gs:// googleapi"),
    (
        Some(Kubernetes),
        Some(Conflict),
        "lockedbyanotherterraformclient lockedbyanothertofuclient lockedbyanotheropentofuclient \
         operationcannotbefulfilledonleases",
    ),
    (Some(Kubernetes), Some(NoRecord), "stateisalreadyunlocked"),
    (Some(Kubernetes), None, "coordination.k8s.io lock-tfstate- system:serviceaccount"),
    (Some(Consul), Some(Lost), "consullockwaslost lostconsullock"),
    (Some(Consul), Some(Other), "invalidsession"),
    (Some(Consul), None, "inconsul consulstate unexpectedresponsecode: /v1/session/ /v1/kv/ :8500"),
    (Some(Http), Some(Conflict), "httpremotestatealreadylocked"),
    (Some(Http), Some(Credentials), "endpointrequiresauth"),
    (Some(Http), Some(Denied), "endpointinvalidauth"),
    (
        Some(Http),
        None,
        "httpremotestate unexpectedhttpresponsecode failedtolock: failedtounlock: /terraform/state/ :lockhttp",
    ),
    (
        Some(Local),
        Some(Conflict),
        "resourcetemporarilyunavailable anotherprocesshaslocked beingusedbyanotherprocess \
         localstatecannotbeunlocked lockedbyanotherlocalprocess tfstate\"alreadylocked",
    ),
    (Some(Local), Some(NoRecord), "localstatenotlocked"),
    (Some(Local), Some(Unsupported), "nolocksavailable read-onlyfilesystem"),
    (
        Some(Local),
        None,
        ".lock.info failedtowritebackupfile couldnotwritelockinfo failedtoreadstatefile openterraform.tfstate \
         open.terraform .currentid: mkdirterraform.tfstate.d .tfstate:permissiondenied",
    ),
    (Some(Remote), Some(Conflict), "workspacealreadylocked (lockid:\" lockedbyrun lockedbyuser lockedbyteam"),
    (Some(Remote), Some(WrongId), "doesnotmatchexistinglockid\""),
    (Some(Remote), Some(NoRecord), "workspacealreadyunlocked"),
    (Some(Remote), Some(Missing), ":resourcenotfound"),
    (Some(Remote), None, "app.terraform.io /api/v2/workspaces/ unabletounlockworkspace unabletolockworkspace"),
    (Some(Oss), Some(Conflict), "otsconditioncheckfail"),
    (Some(Oss), None, "ossstate"),
    (Some(Cos), None, "cosstate tencentcloud"),
    (Some(Oci), Some(Conflict), "ifnonematchfailed"),
    (Some(Oci), None, "ocistate ociobjectstorage oraclecloud.com"),
    (None, Some(Conflict), "preconditionfailed pre-conditionsyouspecified \"alreadyexists .tflockexists statelocked"),
    (None, Some(WrongId), "doesnotmatchexistinglock invalidlockid lockidmismatch"),
    (None, Some(NoRecord), "unexpectedendofjsoninput"),
    (None, Some(Decryption), "decryptionfailed messageauthenticationfailed encryptedpayload unencryptedpayload"),
    (None, Some(Denied), "accessdenied accessisdenied permissiondenied forbidden notauthorized operationnotpermitted"),
    (
        None,
        Some(Credentials),
        "unauthorized authenticationfailed invalid_grant refreshcachedcredentials tokenhasexpired tokenisexpired",
    ),
    (None, Some(Missing), "\"doesnotexist specifiedbucketdoesnotexist \"notfound"),
    (None, Some(Unsupported), "operationnotsupported notimplemented incorrectfunction"),
    (
        None,
        Some(Unreachable),
        "dialtcp i/otimeout connectionrefused connectionreset nosuchhost deadlineexceeded handshaketimeout x509: \
         brokenpipe givingupafter databasesystemis terminatingconnection toomanyconnections toomanyclients \
         proxyconnect responsewasnil networkisunreachable internalerror internalservererror serviceunavailable",
    ),
    (None, Some(Interrupted), "contextcanceled requestcanceled"),
];

/// How HTTP clients introduce a status code.
const STATUS: [&str; 6] = ["statuscode:", "statuscode=", "status", "response", "responsecode", "error"];
const STATUSES: [(&str, Reason); 10] = [
    ("401", Credentials),
    ("403", Denied),
    ("404", Missing),
    ("409", Conflict),
    ("412", Conflict),
    ("423", Conflict),
    ("429", Unreachable),
    ("502", Unreachable),
    ("503", Unreachable),
    ("504", Unreachable),
];

/// What else a 409 can mean.
const NO_CONFLICT: [&str; 5] = ["immutable", "beingdeleted", "blobarchived", "archivedblob", "accountisdisabled"];

/// A state's address, which its owner may have given any words.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:gs://|https?://|lock-tfstate-)[^"]*""#));

struct Sign {
    backend: Option<Backend>,
    reason: Option<Reason>,
    status: bool,
}

static TABLE: LazyLock<(AhoCorasick, Vec<Sign>)> = LazyLock::new(|| {
    let worded = SIGNS.iter().flat_map(|&(backend, reason, phrases)| {
        phrases.split(' ').map(move |phrase| (phrase.to_owned(), Sign { backend, reason, status: false }))
    });
    let numbered = STATUS.iter().flat_map(|lead| {
        STATUSES.map(|(code, why)| (format!("{lead}{code}"), Sign { backend: None, reason: Some(why), status: true }))
    });
    let (phrases, signs): (Vec<_>, Vec<_>) = worded.chain(numbered).unzip();
    (AhoCorasick::new(phrases).expect("the phrases are constants"), signs)
});

/// What the phrases in one message point to.
pub struct Signs {
    pub backend: Option<Backend>,
    /// In order of appearance.
    pub reasons: Vec<Reason>,
}

impl Signs {
    pub fn find(squeezed: &str) -> Self {
        let (finder, signs) = &*TABLE;
        let mut found: Vec<_> = finder.find_overlapping_iter(squeezed).collect();
        found.sort_by_key(|found| (found.start(), usize::MAX - found.end()));
        let sign = |found: &aho_corasick::Match| &signs[found.pattern()];
        // The words just after a status code are more exact: a 403 may be an expired token, a 409 an immutable blob.
        let explained = |status: &aho_corasick::Match| {
            let next = found.iter().find(|next| next.start() >= status.end() && sign(next).reason.is_some());
            next.is_some_and(|next| {
                let next = sign(next);
                matches!(
                    (sign(status).reason, next.reason),
                    (Some(Denied), Some(Credentials)) | (Some(Conflict), Some(WrongId | Lost))
                ) && !next.status
            }) || (sign(status).reason == Some(Conflict)
                && NO_CONFLICT.iter().any(|word| squeezed[status.end()..].contains(word)))
        };
        let addresses: Vec<_> = ADDRESS.find_iter(squeezed).map(|address| address.range()).collect();
        let in_address =
            |found: &aho_corasick::Match| addresses.iter().any(|address| address.contains(&(found.end() - 1)));
        let telling = found.iter().filter(|found| !(in_address(found) || (sign(found).status && explained(found))));
        Self {
            backend: found.iter().find_map(|found| sign(found).backend),
            reasons: telling.filter_map(|found| sign(found).reason).collect(),
        }
    }

    /// The first failure is the cause. What follows it is the failure to read the lock's record afterwards.
    pub fn reason(&self) -> Option<Reason> {
        self.reasons.first().copied()
    }
}
