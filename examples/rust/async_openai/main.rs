//! async-openai with Paceline in place of its own retries: 100 calls at once, then a stream.
//!
//! It reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`. To try it for free, point it at `paceline sim`.

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage, CreateChatCompletionRequest, CreateChatCompletionResponse,
};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use paceline::{BoxError, ErrorForClass, Paceline};

fn paced(config: OpenAIConfig, http: reqwest::Client) -> Client<OpenAIConfig> {
    let http = reqwest_middleware::ClientBuilder::new(http).with(Paceline::default().middleware()).build();
    Client::with_config(config).with_http_service(tower::service_fn(move |call: HttpRequestFactory| {
        let http = http.clone();
        async move {
            let response = http.execute(call.build().await?).await?;
            Ok::<_, BoxError>(response.error_for_class().await?)
        }
    }))
}

fn is_billing(error: &OpenAIError) -> bool {
    matches!(error, OpenAIError::Boxed(cause) if matches!(cause.downcast_ref(), Some(paceline::Error::Billing(_))))
}

fn question(text: String) -> CreateChatCompletionRequest {
    let messages = vec![ChatCompletionRequestUserMessage::from(text).into()];
    CreateChatCompletionRequest { model: "gpt-4o-mini".into(), messages, ..Default::default() }
}

async fn ask_all(client: &Client<OpenAIConfig>) -> Result<Vec<CreateChatCompletionResponse>, OpenAIError> {
    let chat = client.chat();
    try_join_all((1..=100).map(|number| chat.create(question(format!("Write {number} in words."))))).await
}

async fn stream(client: &Client<OpenAIConfig>, mut show: impl FnMut(String)) -> Result<(), OpenAIError> {
    let mut events = client.chat().create_stream(question("Count to ten.".into())).await?;
    while let Some(event) = events.try_next().await? {
        event.choices.into_iter().filter_map(|choice| choice.delta.content).for_each(&mut show);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = paced(OpenAIConfig::default(), reqwest::Client::new());
    match ask_all(&client).await {
        Err(error) if is_billing(&error) => return Err("the account is out of credit".into()),
        answers => println!("{} calls answered", answers?.len()),
    }
    stream(&client, |text| print!("{text}")).await?;
    println!();
    Ok(())
}

#[cfg(test)]
mod tests;
