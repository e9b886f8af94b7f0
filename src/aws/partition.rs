//! AWS's partitions, and their hosts for the services that fanlog calls without an SDK client.

#[derive(Debug)]
pub(crate) struct Partition {
    pub name: &'static str,
    /// What its regions' names start with.
    prefix: &'static str,
    domain: &'static str,
    dual_stack_domain: &'static str,
}

const fn partition(
    name: &'static str,
    prefix: &'static str,
    domain: &'static str,
    dual_stack_domain: &'static str,
) -> Partition {
    Partition { name, prefix, domain, dual_stack_domain }
}

const COMMERCIAL: Partition = partition("aws", "", "amazonaws.com", "api.aws");
const OTHERS: [Partition; 7] = [
    partition("aws-cn", "cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    partition("aws-eusc", "eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    partition("aws-iso", "us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    partition("aws-iso-b", "us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    partition("aws-iso-e", "eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    partition("aws-iso-f", "us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    partition("aws-us-gov", "us-gov-", "amazonaws.com", "api.aws"),
];

/// Which of a service's hosts is wanted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Variant {
    pub is_fips: bool,
    pub is_dual_stack: bool,
}

impl Partition {
    pub fn of(region: &str) -> &'static Self {
        OTHERS.iter().find(|partition| region.starts_with(partition.prefix)).unwrap_or(&COMMERCIAL)
    }

    /// What comes before any partition's domain in `host`.
    pub fn labels(host: &str) -> Option<&str> {
        let domains = OTHERS.iter().flat_map(|it| [it.domain, it.dual_stack_domain]);
        domains.into_iter().find_map(|domain| host.strip_suffix(domain)?.strip_suffix('.'))
    }
}

pub(crate) fn host(
    service: &str,
    region: &str,
    Variant { is_fips, is_dual_stack }: Variant,
) -> String {
    let Partition { name, domain, dual_stack_domain, .. } = Partition::of(region);
    // In GovCloud, the plain hosts of these two are the FIPS ones.
    let is_plain_fips =
        *name == "aws-us-gov" && ["sqs", "sns"].contains(&service) && !is_dual_stack;
    let fips = if is_fips && !is_plain_fips { "-fips" } else { "" };
    match (service, is_dual_stack) {
        ("s3", true) => format!("s3{fips}.dualstack.{region}.{domain}"),
        (_, true) => format!("{service}{fips}.{region}.{dual_stack_domain}"),
        (_, false) => format!("{service}{fips}.{region}.{domain}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_follows_its_regions_partition_and_its_variant() {
        for (service, region, is_fips, is_dual_stack, expected) in [
            ("lambda", "cn-north-1", false, false, "lambda.cn-north-1.amazonaws.com.cn"),
            ("lambda", "eusc-de-east-1", false, false, "lambda.eusc-de-east-1.amazonaws.eu"),
            ("lambda", "us-isob-east-1", false, false, "lambda.us-isob-east-1.sc2s.sgov.gov"),
            ("lambda", "us-gov-west-1", true, false, "lambda-fips.us-gov-west-1.amazonaws.com"),
            ("sqs", "us-gov-west-1", true, false, "sqs.us-gov-west-1.amazonaws.com"),
            ("sns", "eu-west-1", false, true, "sns.eu-west-1.api.aws"),
            ("s3", "us-east-2", true, true, "s3-fips.dualstack.us-east-2.amazonaws.com"),
        ] {
            assert_eq!(host(service, region, Variant { is_fips, is_dual_stack }), expected);
        }
    }
}
