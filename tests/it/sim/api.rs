//! Streams, listings, polling and consumers.

use std::time::SystemTime;

use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{
    ConsumerStatus, PutRecordsRequestEntry, ScalingType, Shard, ShardFilter,
};

use super::*;

impl Rig {
    async fn list(&self, filter: &str, time: Option<SystemTime>) -> Vec<Shard> {
        let filter =
            ShardFilter::builder().r#type(filter.into()).set_timestamp(time.map(Into::into));
        let mut call =
            self.client.list_shards().stream_name("s").shard_filter(filter.build().unwrap());
        let mut shards = Vec::new();
        loop {
            let page = call.send().await.unwrap();
            shards.extend(page.shards.unwrap());
            let Some(token) = page.next_token else { return shards };
            call = self.client.list_shards().next_token(token);
        }
    }

    async fn listed(&self, filter: &str, time: Option<SystemTime>) -> Vec<u32> {
        let shards = self.list(filter, time).await;
        shards.iter().map(|shard| shard.shard_id[8..].parse().unwrap()).collect()
    }

    async fn iterator(&self) -> String {
        let call = self.client.get_shard_iterator().stream_name("s").shard_id(SHARD);
        let call = call.shard_iterator_type(ShardIteratorType::TrimHorizon);
        call.send().await.unwrap().shard_iterator.unwrap()
    }

    async fn poll(&self, iterator: &str) -> Result<GetRecordsOutput, String> {
        self.client.get_records().shard_iterator(iterator).limit(2).send().await.map_err(code)
    }
}

#[tokio::test]
async fn records_are_placed_by_md5_or_an_explicit_hash_key() {
    let rig = Rig::new(quick(), 16).await;
    // The MD5 of "a" starts with 0, and that of "b" with 9.
    let entry = |key| PutRecordsRequestEntry::builder().partition_key(key).data(Blob::new(""));
    let entries = [entry("a"), entry("b"), entry("a").explicit_hash_key(u128::MAX.to_string())];
    let entries = entries.map(|entry| entry.build().unwrap()).to_vec();
    let call = rig.client.put_records().stream_arn(rig.stream.arn()).set_records(Some(entries));
    let reply = call.send().await.unwrap();
    let placed: Vec<_> = reply.records.iter().map(|one| one.shard_id().unwrap()).collect();
    let shards = rig.stream.open_shards();
    assert_eq!(placed, [&shards[0], &shards[9], &shards[15]]);
}

#[tokio::test]
async fn a_record_above_a_mebibyte_needs_a_stream_that_opted_in() {
    let rig = Rig::new(quick(), 1).await;
    let create = rig.client.create_stream().stream_name("big").shard_count(1);
    create.max_record_size_in_kib(10240).send().await.unwrap();
    let put = rig.client.put_record().partition_key("k").data(Blob::new(vec![0; 1 << 20]));
    let refused = put.clone().stream_name("s").send().await.map_err(code);
    assert_eq!(refused.unwrap_err(), "ValidationException");
    put.stream_name("big").send().await.unwrap();
    assert!(rig.stream.put("k", vec![0; 10 << 20]).is_err());
}

#[tokio::test]
async fn a_re_created_stream_has_a_later_creation_time() {
    let rig = Rig::new(quick().page_size(1), 1).await;
    let created = async || {
        let summary = rig.client.describe_stream_summary().stream_name("s").send().await;
        summary.unwrap().stream_description_summary.unwrap().stream_creation_timestamp
    };
    let before = created().await;
    let delete = rig.client.delete_stream().stream_name("s");
    assert_eq!(delete.clone().send().await.map_err(code).unwrap_err(), "ResourceInUseException");
    delete.enforce_consumer_deletion(true).send().await.unwrap();
    for name in ["t", "s"] {
        rig.client.create_stream().stream_name(name).shard_count(1).send().await.unwrap();
    }
    assert!(created().await > before);

    let pages = rig.client.list_streams().into_paginator().send().try_collect().await.unwrap();
    let names: Vec<_> = pages.into_iter().map(|page| page.stream_names).collect();
    assert_eq!(names, [["s"], ["t"]]);
}

#[tokio::test]
async fn listings_are_filtered_and_paged() {
    let rig = Rig::new(quick().page_size(2), 2).await;
    let [left, right] = rig.stream.split(SHARD).unwrap();
    rig.stream.age(DAY / 2);
    rig.stream.merge(&left, &right).unwrap();
    let between = Some(SystemTime::now() - DAY / 4);

    assert_eq!(rig.listed("FROM_TRIM_HORIZON", None).await, [0, 1, 2, 3, 4]);
    assert_eq!(rig.listed("AT_TRIM_HORIZON", None).await, [0, 1]);
    assert_eq!(rig.listed("AT_LATEST", None).await, [1, 4]);
    assert_eq!(rig.listed("AT_TIMESTAMP", between).await, [1, 2, 3]);
    assert_eq!(rig.listed("FROM_TIMESTAMP", between).await, [1, 2, 3, 4]);

    let first = rig.client.list_shards().stream_name("s");
    let token = first.clone().send().await.unwrap().next_token;
    let both = first.set_next_token(token).send().await.map_err(code);
    assert_eq!(both.unwrap_err(), "InvalidArgumentException");
}

#[tokio::test]
async fn expired_shards_leave_the_listing_unless_it_is_frozen() {
    let rig = Rig::new(quick(), 1).await;
    rig.client
        .increase_stream_retention_period()
        .stream_name("s")
        .retention_period_hours(72)
        .send()
        .await
        .unwrap();
    assert!(rig.stream.expire_shard(SHARD).is_err());
    rig.stream.split(SHARD).unwrap();
    rig.stream.age(DAY * 2);
    rig.stream.freeze_listing(true);
    rig.client
        .decrease_stream_retention_period()
        .stream_name("s")
        .retention_period_hours(24)
        .send()
        .await
        .unwrap();

    assert_eq!(rig.listed("FROM_TRIM_HORIZON", None).await, [0, 1, 2]);
    rig.stream.freeze_listing(false);
    assert_eq!(rig.listed("FROM_TRIM_HORIZON", None).await, [1, 2]);
    assert_eq!(rig.subscribe(SHARD, oldest()).await.unwrap_err(), "ResourceNotFoundException");
}

#[tokio::test]
async fn rescaling_covers_the_hash_space_through_intermediate_shards() {
    let rig = Rig::new(quick(), 3).await;
    let update = rig.client.update_shard_count().stream_name("s");
    let update = update.scaling_type(ScalingType::UniformScaling);
    assert!(update.clone().target_shard_count(7).send().await.is_err());
    for count in [5, 3, 6] {
        update.clone().target_shard_count(count).send().await.unwrap();
        let open = rig.list("AT_LATEST", None).await;
        let mut ranges: Vec<(u128, u128)> = open
            .iter()
            .map(|shard| shard.hash_key_range().unwrap())
            .map(|keys| {
                (keys.starting_hash_key.parse().unwrap(), keys.ending_hash_key.parse().unwrap())
            })
            .collect();
        ranges.sort_unstable();
        assert_eq!(ranges.len(), count as usize);
        assert_eq!((ranges[0].0, ranges[ranges.len() - 1].1), (0, u128::MAX));
        assert!(ranges.windows(2).all(|pair| pair[0].1 + 1 == pair[1].0));
    }
    assert!(rig.stream.shards().len() > 3 + 5 + 3 + 6);
}

#[tokio::test]
async fn only_open_shards_split_and_only_neighbours_merge() {
    let rig = Rig::new(quick(), 2).await;
    let split = rig.client.split_shard().stream_name("s").shard_to_split(SHARD);
    assert!(split.clone().new_starting_hash_key("0").send().await.is_err());
    split.clone().new_starting_hash_key("10").send().await.unwrap();
    assert!(split.new_starting_hash_key("10").send().await.is_err());

    let open = rig.stream.open_shards();
    let merge = rig.client.merge_shards().stream_name("s").shard_to_merge(&open[2]);
    assert!(merge.clone().adjacent_shard_to_merge(&open[0]).send().await.is_err());
    merge.adjacent_shard_to_merge(&open[1]).send().await.unwrap();
    let described = rig.client.describe_stream().stream_name("s").send().await.unwrap();
    let child = described.stream_description.unwrap().shards.pop().unwrap();
    assert_eq!(child.parent_shard_id(), Some(&*open[2]));
    assert_eq!(child.adjacent_parent_shard_id(), Some(&*open[1]));
}

#[tokio::test]
async fn polling_gets_through_empty_replies_to_the_shard_end() {
    let rig = Rig::new(quick().empty_replies(1), 1).await;
    ["a", "b", "c"].into_iter().for_each(|data| drop(rig.put(data)));
    rig.stream.split(SHARD).unwrap();
    let mut replies = Vec::new();
    let mut iterator = Some(rig.iterator().await);
    while let Some(current) = iterator {
        let reply = rig.poll(&current).await.unwrap();
        replies.push((texts(&reply.records).concat(), reply.child_shards().len()));
        iterator = reply.next_shard_iterator;
    }
    assert_eq!(replies, [("", 0), ("ab", 0), ("", 0), ("c", 2)].map(|(a, b)| (a.to_owned(), b)));
    assert_eq!(rig.sim.calls().last().unwrap().shard_id(), Some(SHARD));
}

#[tokio::test]
async fn polling_is_rate_limited_and_iterators_expire() {
    let rig = Rig::new(quick().polls_per_second(5), 1).await;
    let iterator = rig.iterator().await;
    let refusal = soon(async {
        loop {
            if let Err(code) = rig.poll(&iterator).await {
                break code;
            }
        }
    });
    assert_eq!(refusal.await, "ProvisionedThroughputExceededException");

    let rig = Rig::new(quick().iterator_life(Duration::ZERO), 1).await;
    assert_eq!(rig.poll(&rig.iterator().await).await.unwrap_err(), "ExpiredIteratorException");
    assert_eq!(rig.poll("nonsense").await.unwrap_err(), "InvalidArgumentException");
}

#[tokio::test]
async fn a_consumer_cannot_subscribe_while_it_is_creating() {
    let rig = Rig::new(quick().consumer_activation(DAY), 1).await;
    let described = rig.client.describe_stream_consumer().consumer_arn(&rig.consumer).send().await;
    let status = described.unwrap().consumer_description.unwrap().consumer_status;
    assert_eq!(status, ConsumerStatus::Creating);
    assert_eq!(rig.subscribe(SHARD, oldest()).await.unwrap_err(), "ResourceInUseException");
}

#[tokio::test]
async fn a_stream_takes_twenty_consumers_with_distinct_names() {
    let rig = Rig::new(quick().page_size(7), 1).await;
    assert_eq!(rig.register("c").await.unwrap_err(), "ResourceInUseException");
    for index in 1..20 {
        rig.register(&format!("c{index}")).await.unwrap();
    }
    assert_eq!(rig.register("more").await.unwrap_err(), "LimitExceededException");
    let list = rig.client.list_stream_consumers().stream_arn(rig.stream.arn());
    let pages = list.into_paginator().send().try_collect().await.unwrap();
    assert_eq!(pages.iter().map(|page| page.consumers().len()).collect::<Vec<_>>(), [7, 7, 6]);
}

#[tokio::test]
async fn deregistering_ends_subscriptions_and_retires_the_arn() {
    let rig = Rig::new(quick(), 1).await;
    let mut events = rig.subscribe(SHARD, oldest()).await.unwrap();
    rig.client.deregister_stream_consumer().consumer_arn(&rig.consumer).send().await.unwrap();
    events.fails_with("ResourceNotFound").await;
    assert_ne!(rig.register("c").await.unwrap(), rig.consumer);
    assert_eq!(rig.subscribe(SHARD, oldest()).await.unwrap_err(), "ResourceNotFoundException");
}
