//! The parts of an ARN.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arn<'a> {
    pub partition: &'a str,
    pub service: &'a str,
    pub region: &'a str,
    pub account: &'a str,
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    /// All parts are empty if it is no ARN.
    pub fn of(text: &'a str) -> Self {
        match text.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", partition, service, region, account, resource] => {
                Self { partition, service, region, account, resource }
            }
            _ => Self::default(),
        }
    }

    /// The ARN of a Lambda function in the same region and account.
    #[cfg(feature = "cli")]
    pub fn function(self, name: &str) -> String {
        Arn { service: "lambda", resource: &format!("function:{name}"), ..self }.to_string()
    }
}

impl std::fmt::Display for Arn<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { partition, service, region, account, resource } = self;
        write!(f, "arn:{partition}:{service}:{region}:{account}:{resource}")
    }
}
