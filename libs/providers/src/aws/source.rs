//! Where AWS credentials come from: the first source that is configured, and no other.
//!
//! The library's own chain goes on to the next source when one fails. The last is the node's role,
//! so calls would be made, and their answers stored, under an identity that nobody chose.

use std::fmt;

use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, Profile, SharedConfig,
};
use reqsign_core::{Context, Error, ProvideCredential};

/// Each of these makes a profile a source of credentials.
const PROFILE_KEYS: [&str; 8] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

#[derive(Clone, Copy)]
enum Source {
    Keys,
    Profile,
    WebIdentity,
    Container,
    Instance,
}

impl Source {
    fn configured(context: &Context, profile: &Profile) -> Self {
        let is_set = |name: &str| context.env_var(name).is_some_and(|it| !it.is_empty());
        // A profile may hold only settings. One that has not even a region is taken to be misnamed.
        let is_missing = is_set("AWS_PROFILE") && profile.get("region").is_none();
        if is_set("AWS_ACCESS_KEY_ID") || is_set("AWS_SECRET_ACCESS_KEY") {
            Self::Keys
        } else if is_missing || PROFILE_KEYS.iter().any(|key| profile.get(key).is_some()) {
            Self::Profile
        } else if is_set("AWS_ROLE_ARN") || is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
            Self::WebIdentity
        } else if is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI")
            || is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        {
            Self::Container
        } else {
            Self::Instance
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Keys => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            Self::Profile => "the AWS profile",
            Self::WebIdentity => "AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE",
            Self::Container => "the container's credentials",
            Self::Instance => "the instance's role",
        })
    }
}

#[derive(Debug)]
pub struct Credentials {
    profile: DefaultCredentialProvider,
    instance: IMDSv2CredentialProvider,
}

impl Credentials {
    pub fn new() -> Self {
        // Only through its chain does the library resolve a profile's roles.
        let chain = DefaultCredentialProvider::builder().no_env().no_process();
        Self {
            profile: chain.no_web_identity().no_ecs().no_imds().build(),
            instance: IMDSv2CredentialProvider::default(),
        }
    }

    async fn ask(&self, source: Source, context: &Context) -> Result<Option<Credential>, Error> {
        match source {
            Source::Keys => {
                EnvCredentialProvider::new()
                    .provide_credential(context)
                    .await
            }
            Source::Profile => self.profile.provide_credential(context).await,
            Source::WebIdentity => {
                let sts = AssumeRoleWithWebIdentityCredentialProvider::default();
                sts.provide_credential(context).await
            }
            Source::Container => {
                ECSCredentialProvider::default()
                    .provide_credential(context)
                    .await
            }
            Source::Instance => self.instance.provide_credential(context).await,
        }
    }
}

impl ProvideCredential for Credentials {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>, Error> {
        let source = match SharedConfig::new().load(context).await {
            Ok(profile) => Source::configured(context, &profile),
            // Keys need no profile.
            Err(_) if context.env_var("AWS_ACCESS_KEY_ID").is_some() => Source::Keys,
            Err(error) => return Err(error),
        };
        let cause = match self.ask(source, context).await {
            Ok(Some(credential)) => return Ok(Some(credential)),
            Ok(None) => "missing or incomplete".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Error::credential_invalid(format!("{source}: {cause}")))
    }
}
